"""Files of records. TFRecord's `tf.train.Example` messages are read here, without TensorFlow."""
