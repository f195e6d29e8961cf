# table, text, fusion, cnn, unet, detector, sequence or mlp, by the data and the task.
backbone: auto  # for boxes, masks and points: as in model=detector
