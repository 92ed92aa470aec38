"""The part of a v1 optimizer that has no public name."""

from typing import TypeAlias

from t2r.compat import tf, tf1
from t2r.compat.types import (
    Optimizer,
)

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None
Gradients: TypeAlias = list[tuple[Gradient, tf.Variable]]


def apply_across_replicas(
    optimizer: Optimizer, strategy: tf.distribute.Strategy, pairs: Gradients
) -> tf.Operation:
    """What `apply_gradients` does once it has left the replicas: sums gradients and updates."""
    return optimizer._distributed_apply(strategy, pairs)


def take_loss_for_a_mean() -> None:
    """A strategy would otherwise go by the reduction of the last `tf.losses` call, used or not."""
    graph = tf1.get_default_graph()
    graph._last_loss_reduction, graph._is_loss_scaled_by_optimizer = None, True
