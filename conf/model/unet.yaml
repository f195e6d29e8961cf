# A U-Net, for masks and keypoints: alone, or on model.backbone.
width: 16  # channels at the full size
