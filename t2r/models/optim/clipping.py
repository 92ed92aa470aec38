"""Limits on gradients. A limit is on the sum over all replicas, which is what is applied."""

from t2r.compat import tf, tf1
from t2r.compat.tpu import is_building_for_tpu
from t2r.compat.variables import Gradient, Gradients


def clip_each(pairs: Gradients, limit: float) -> Gradients:
    if not tf.distribute.has_strategy() and not is_building_for_tpu():
        return [(tf.clip_by_norm(gradient, limit), variable) for gradient, variable in pairs]
    return [clip_together([pair], limit)[0] for pair in pairs]


def clip_together(pairs: Gradients, limit: float, summed_on_tpu: bool = False) -> Gradients:
    """`summed_on_tpu` says that the caller is inside a `CrossShardOptimizer`."""

    def norm_of_sum(strategy: tf.distribute.Strategy, gradients: list[Gradient]) -> tf.Tensor:
        if tf.distribute.has_strategy():
            gradients = [strategy.reduce("sum", each, axis=None) for each in gradients]
        if is_building_for_tpu() and not summed_on_tpu:
            gradients = [tf1.tpu.cross_replica_sum(tf.convert_to_tensor(g)) for g in gradients]
        return tf.linalg.global_norm(list(map(_with_rows_summed, gradients)))

    gradients = [gradient for gradient, _ in pairs]
    norm = tf.distribute.get_replica_context().merge_call(norm_of_sum, args=(gradients,))
    clipped, _ = tf.clip_by_global_norm(gradients, limit, norm)
    return [(gradient, variable) for gradient, (_, variable) in zip(clipped, pairs, strict=True)]


def _with_rows_summed(gradient: Gradient) -> tf.Tensor:
    """A sparse gradient may list a row several times, and its norm is that of their sum."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, positions = tf.unique(gradient.indices)
    return tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))
