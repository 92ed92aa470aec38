"""The few things that `model_fn` does differently on another kind of device."""

import re
from collections.abc import Callable
from typing import Any

from t2r.compat import EVAL, TRAIN, tf, tf1
from t2r.compat.estimator import estimator

# The entry of `params` through which `model_fn` is given its device.
DEVICE_PARAM = "t2r_device"

ScaffoldFn = Callable[[], tf1.train.Scaffold]
MetricFn = Callable[..., dict[str, Any]]


class Host:
    """A CPU or GPU, where the whole graph is built at once and runs in one place."""

    def wrap_optimizer(self, optimizer: Any) -> Any:
        return optimizer

    def before_loss(self) -> None:
        return

    def train_spec(
        self, loss: tf.Tensor, train_op: Any, scaffold_fn: ScaffoldFn, hooks: list[Any]
    ) -> Any:
        return estimator.EstimatorSpec(
            TRAIN, loss=loss, train_op=train_op, scaffold=scaffold_fn(), training_hooks=hooks
        )

    def eval_spec(
        self,
        loss: tf.Tensor,
        metric_fn: MetricFn,
        metric_arguments: tuple[Any, ...],
        scaffold_fn: ScaffoldFn,
        hooks: list[Any],
        summary_dir: str | None,
    ) -> Any:
        metrics = metric_fn(*metric_arguments)
        if summary_dir and (summary := tf1.summary.merge_all()) is not None:
            # The step stands still in evaluation, so this writes the first batch's summaries.
            writer = tf1.train.SummarySaverHook(2, output_dir=summary_dir, summary_op=summary)
            hooks = [*hooks, writer]
        return estimator.EstimatorSpec(
            EVAL, loss=loss, eval_metric_ops=metrics, scaffold=scaffold_fn(), evaluation_hooks=hooks
        )


class Mirrored(Host):
    """One replica of a `MirroredStrategy`. Each calls `model_fn`, and they share one graph."""

    def before_loss(self) -> None:
        """Takes the earlier replicas' losses out of the collections, or this one would add them."""
        own = tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)
        for key in (tf1.GraphKeys.LOSSES, tf1.GraphKeys.REGULARIZATION_LOSSES):
            losses = tf1.get_collection_ref(key)
            # `get_variable`'s regularisers are no tensors: each replica evaluates them anew.
            losses[:] = [x for x in losses if not isinstance(x, tf.Tensor) or _replica(x) >= own]

    def train_spec(
        self, loss: tf.Tensor, train_op: Any, scaffold_fn: ScaffoldFn, hooks: list[Any]
    ) -> Any:
        scaffold = tf.distribute.get_replica_context().merge_call(lambda _: scaffold_fn())
        return super().train_spec(loss, train_op, lambda: scaffold, hooks)


def _replica(tensor: tf.Tensor) -> int:
    scope = re.match(r"replica_(\d+)/", tensor.name)
    return int(scope[1]) if scope else 0
