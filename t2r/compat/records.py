"""Reading a TFRecord file from a byte offset, which `tf.data` offers only as a raw op."""

from tensorflow.python.data.ops import dataset_ops

from t2r.compat import tf


def record_dataset(path: tf.Tensor, compression: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path,
        compression_type=compression,
        buffer_size=tf.constant(256 * 1024, tf.int64),
        byte_offsets=offset,
    )
    return dataset_ops._VariantDataset(variant, tf.TensorSpec([], tf.string))
