# cnn for images, sequence for windows and sequences, mlp for everything else.
{}
