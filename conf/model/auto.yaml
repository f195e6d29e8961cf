# table, cnn, unet, sequence or mlp, by the data and the task.
{}
