# table, text, fusion, cnn, unet, detector, gnn, sequence or mlp, by the data and the task.
{}
