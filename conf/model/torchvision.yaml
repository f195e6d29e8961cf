# Any of torchvision's classifiers or detectors, by model.name.
name: resnet18
pretrained: false
