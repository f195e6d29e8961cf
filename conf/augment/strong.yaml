# Smaller crops, a flip, colour changes and erasing.
crop: 0.08
flip: true
color: 0.4
erase: 0.25
