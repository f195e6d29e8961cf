# idx files, as MNIST and Fashion-MNIST come.
{}
