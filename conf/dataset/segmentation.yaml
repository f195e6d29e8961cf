# Folders of images and of masks, or the Pascal VOC layout.
masks: null  # the masks' folder, where it is not beside the images' under a usual name
classes: []  # a name for each mask value, from 0; by default those in classes.txt
