# tf.train.Example records: a file, a folder or a glob, plain or gzip.
{}
