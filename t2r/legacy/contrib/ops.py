"""Small functions on tensors, graphs and tables, from several modules of `tf.contrib`."""

from tensorflow.python.ops import lookup_ops

from t2r.compat import tf, tf1


def get_tensors(graph: tf.Graph) -> list[tf.Tensor]:
    """Every tensor in a graph."""
    return [tensor for op in graph.get_operations() for tensor in op.outputs]


def tile_batch(t: object, multiplier: int | tf.Tensor, name: str | None = None) -> object:
    """Repeats each row `multiplier` times in place, in every tensor of a nest."""

    def repeat(value: object) -> tf.Tensor:
        tensor = tf.convert_to_tensor(value)
        if not tensor.shape.rank:
            raise ValueError(f"tile_batch needs a known rank of 1 or more, but got {tensor}.")
        rows, *rest = tensor.shape.as_list()
        copies = tf.tile(tensor[:, None], [1, multiplier] + [1] * len(rest))
        shape = tf.shape(tensor)
        result = tf.reshape(copies, tf.concat([shape[:1] * multiplier, shape[1:]], 0))
        times = tf.get_static_value(multiplier)
        result.set_shape([None if rows is None or times is None else rows * int(times), *rest])
        return result

    with tf1.name_scope(name, "tile_batch"):
        return tf.nest.map_structure(repeat, t)


# These two differ from TensorFlow's only in calling the vocabulary `mapping`.
def index_table_from_tensor(
    mapping: object, *args: object, **kwargs: object
) -> tf.lookup.StaticHashTable:
    return lookup_ops.index_table_from_tensor(mapping, *args, **kwargs)


def index_to_string_table_from_tensor(
    mapping: object, *args: object, **kwargs: object
) -> tf.lookup.StaticHashTable:
    return lookup_ops.index_to_string_table_from_tensor(mapping, *args, **kwargs)
