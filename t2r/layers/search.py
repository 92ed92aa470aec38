"""The cross-entropy method, as ops."""

from collections.abc import Callable

import gin
import numpy as np
from numpy.typing import ArrayLike

from t2r.compat import tf
from t2r.errors import ConfigError, require_count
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
    """Searches for each example's best action by the cross-entropy method, inside the graph.

    The first candidates are uniform within the bounds. Each later iteration keeps the best one, and
    draws the rest from a Gaussian fitted to the elites. All examples share the random draws. It
    returns the best actions, of shape (batch, size), and their scores.

    Args:
        score_fn: Maps actions of shape (batch or 1, samples, size) to scores of (batch, samples).
        low: The lower bound of an action, of shape (size,).
        high: The upper bound, likewise.
        samples: How many candidate actions each iteration scores.
        elites: How many of the best candidates the next Gaussian is fitted to.
        iterations: How many rounds of candidates are drawn and scored.
    """
    samples = require_count(samples, "cem_search.samples")
    elites = require_count(elites, "cem_search.elites")
    iterations = require_count(iterations, "cem_search.iterations")
    if elites > samples:
        raise ConfigError(
            f"cem_search needs elites <= samples; got {elites} elites, {samples} samples."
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
