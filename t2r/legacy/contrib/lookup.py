"""The tables of `tf.contrib.lookup` that call their vocabulary `mapping`."""

from tensorflow.python.ops import lookup_ops

from t2r.compat import tf


def index_table_from_tensor(
    mapping: object, *args: object, **kwargs: object
) -> tf.lookup.StaticHashTable:
    return lookup_ops.index_table_from_tensor(mapping, *args, **kwargs)


def index_to_string_table_from_tensor(
    mapping: object, *args: object, **kwargs: object
) -> tf.lookup.StaticHashTable:
    return lookup_ops.index_to_string_table_from_tensor(mapping, *args, **kwargs)


string_to_index_table_from_tensor = index_table_from_tensor
