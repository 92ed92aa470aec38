"""What the Estimator and `tf.data` do with an input, but do not offer under a public name."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeVar

from t2r.compat import tf, tf1

# isort: split
from tensorflow.python.data.ops import dataset_ops

T = TypeVar("T")


def named_arguments(function: Callable[..., object]) -> set[str]:
    """Unlike the Estimator's own rule, this sees through decorators such as gin's."""
    given = function.keywords if isinstance(function, functools.partial) else {}
    return set(inspect.signature(function).parameters) - set(given)


def call_with_named(function: Callable[..., T], **offered: object) -> T:
    names = named_arguments(function)
    return function(**{name: value for name, value in offered.items() if name in names})


def batch_of(result: tf.data.Dataset) -> tuple[tf.Tensor, tf.Tensor]:
    """The features and the labels, which may be None, from what an `input_fn` returned."""
    if isinstance(result, tf.data.Dataset):
        result = tf1.data.make_initializable_iterator(result).get_next()
    return (result[0], result[1]) if isinstance(result, list | tuple) else (result, None)


def record_dataset(path: tf.Tensor, compression: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    """A TFRecord file from a byte offset on, which `tf.data` offers only as a raw op."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path,
        compression_type=compression,
        buffer_size=tf.constant(256 * 1024, tf.int64),
        byte_offsets=offset,
    )
    return dataset_ops._VariantDataset(variant, tf.TensorSpec([], tf.string))
