# A U-Net, for masks and keypoints.
width: 16  # channels at the full size
