# table, text, fusion, cnn, unet, detector, sequence or mlp, by the data and the task.
{}
