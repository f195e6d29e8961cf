# A light dense detector, for boxes.
backbone: auto  # a model of timm or Hugging Face, or null; auto: DINOv2 if it is frozen, else null
pretrained: true
width: 16  # channels of the head's first map
architecture: null  # filled in from the backbone's config.json, so that the run needs no hub later
