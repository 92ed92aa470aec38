"""The few things that `model_fn` does differently on another kind of device."""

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
