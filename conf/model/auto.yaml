# table, text, fusion, cnn, unet, sequence or mlp, by the data and the task.
{}
