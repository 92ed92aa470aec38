"""The ordinary device, whose methods the other devices override."""

from collections.abc import Callable

from t2r.compat import EVAL, TRAIN, tf, tf1
from t2r.compat.estimator import EstimatorSpec, estimator
from t2r.compat.types import Hook, Optimizer, Runnable, Scaffold
from t2r.models.interface import Metrics

# The entry of `params` through which `model_fn` is given its device.
DEVICE_PARAM = "t2r_device"

ScaffoldFn = Callable[[], Scaffold]
MetricFn = Callable[..., Metrics]


class Host:
    """A CPU or GPU, where the whole graph is built at once and runs in one place."""

    def wrap_optimizer(self, optimizer: Optimizer) -> Optimizer:
        return optimizer

    def before_loss(self) -> None:
        return

    def train_spec(
        self, loss: tf.Tensor, train_op: Runnable, scaffold_fn: ScaffoldFn, hooks: list[Hook]
    ) -> EstimatorSpec:
        return estimator.EstimatorSpec(
            TRAIN, loss=loss, train_op=train_op, scaffold=scaffold_fn(), training_hooks=hooks
        )

    def eval_spec(
        self,
        loss: tf.Tensor,
        metric_fn: MetricFn,
        metric_arguments: tuple[object, ...],
        scaffold_fn: ScaffoldFn,
        hooks: list[Hook],
        summary_dir: str | None,
    ) -> EstimatorSpec:
        metrics = metric_fn(*metric_arguments)
        if summary_dir and (summary := tf1.summary.merge_all()) is not None:
            # The step stands still in evaluation, so this writes the first batch's summaries.
            writer = tf1.train.SummarySaverHook(2, output_dir=summary_dir, summary_op=summary)
            hooks = [*hooks, writer]
        return estimator.EstimatorSpec(
            EVAL, loss=loss, eval_metric_ops=metrics, scaffold=scaffold_fn(), evaluation_hooks=hooks
        )
