# cnn for images, mlp for everything else.
{}
