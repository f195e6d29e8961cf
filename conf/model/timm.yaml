# Any of timm's models, by model.name. Needs the extra timm.
name: resnet18.a1_in1k
pretrained: true
