"""The cross-entropy method, as ops."""

from collections.abc import Callable

import gin
import numpy as np
from numpy.typing import ArrayLike

from t2r.compat import tf
from t2r.errors import ConfigError
from t2r.numerics import random_normal, random_uniform


@gin.configurable(module="t2r.layers", denylist=["score_fn", "low", "high"])
def cem_search(
    score_fn: Callable[[tf.Tensor], tf.Tensor],
    low: ArrayLike,
    high: ArrayLike,
    samples: int = 64,
    elites: int = 6,
    iterations: int = 2,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each example's best action, of (batch, size), and its score.

    The first samples lie evenly within the bounds. Each later iteration keeps the best one, and
    draws the rest from a Gaussian fitted to the elites. All examples share the random draws.

    Args:
        score_fn: From actions of (batch or 1, samples, size) to scores of (batch, samples).
        low, high: The bounds, of (size,).
    """
    if not 1 <= elites <= samples or iterations < 1:
        raise ConfigError(
            f"cem_search needs 1 <= elites <= samples, and an iteration or more; got {elites} "
            f"elites, {samples} samples and {iterations} iterations."
        )
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    actions = random_uniform([1, samples, low.size], low, high, name="cem")
    for remaining in reversed(range(iterations)):
        scores, ranks = tf.math.top_k(score_fn(actions), elites if remaining else 1)
        is_shared = remaining == iterations - 1
        best = (
            tf.gather(actions[0], ranks) if is_shared else tf.gather(actions, ranks, batch_dims=1)
        )
        if remaining:
            mean, variance = tf.nn.moments(best, axes=[1], keepdims=True)
            drawn = mean + tf.sqrt(variance) * random_normal([samples - 1, low.size], name="cem")
            actions = tf.concat([best[:, :1], tf.clip_by_value(drawn, low, high)], axis=1)
    return best[:, 0], scores[:, 0]
