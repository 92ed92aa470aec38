"""Noise for a sampler inside an export, where there is no step to seed it by."""

import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from t2r.compat import tf

_DRAWS = 4093  # A prime whose square, many times over, fits an int32.
_RESOLUTION = 2.0**16


def noise_from(inputs: Iterable[tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
    """Standard normal values of (batch, *shape), picked by a hash of each example's inputs.

    The same inputs give the same noise in any batch and in any runtime, LiteRT included: the hash
    is exact integer arithmetic, and the values come from a table.
    """
    rng = np.random.RandomState(0)  # Its stream is the same in every NumPy.
    quantiles = [statistics.NormalDist().inv_cdf((n + 0.5) / _DRAWS) for n in range(_DRAWS)]
    table = rng.permutation(quantiles).astype(np.float32)
    hashes = sum(_hash(values, rng) for values in inputs) % _DRAWS
    factors, offsets = rng.randint(1, _DRAWS, (2, int(np.prod(shape))), np.int32)
    return tf.reshape(tf.gather(table, (hashes * factors + offsets) % _DRAWS), [-1, *shape])


def _hash(values: tf.Tensor, rng: np.random.RandomState) -> tf.Tensor:
    size = values.shape[1:].num_elements()
    if values.dtype.is_floating:
        values = tf.clip_by_value(tf.cast(values, tf.float32) * _RESOLUTION, -(2.0**30), 2.0**30)
    digits = tf.reshape(tf.cast(values, tf.int32), [-1, size]) % _DRAWS
    terms = digits * rng.randint(1, _DRAWS, size, np.int32) % _DRAWS
    return tf.reduce_sum(terms, axis=1, keepdims=True) % _DRAWS
