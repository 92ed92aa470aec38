"""Plain TFRecord files of `tf.Example` and `SequenceExample` records."""
