# Any of torchvision's classifiers, by model.name.
name: resnet18
pretrained: false
