"""The graphs of a `MultiTaskModel`: one task by itself, and all of them for training."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import gin

from t2r.compat import TRAIN, tf, tf1
from t2r.errors import ModelError
from t2r.models import hooks, modes, scaffolds
from t2r.models.abstract import Params
from t2r.models.devices.host import Host
from t2r.models.optim.train_op import MovingAverages, recording_training_state
from t2r.preprocessors import AbstractPreprocessor

if TYPE_CHECKING:
    from t2r.models.multi_task.model import MultiTaskModel, Task

TASK_STEP = "task_step"  # How many steps a task has taken, which says where its input resumes.


@dataclasses.dataclass(frozen=True)
class TaskStep:
    loss: tf.Tensor
    train_op: Any
    summary: tf.Tensor | None


@dataclasses.dataclass(frozen=True)
class TaskModel:
    """One task, under the variable names that it has among the others."""

    owner: "MultiTaskModel"
    name: str

    @property
    def task(self) -> "Task":
        return self.owner.tasks[self.name]

    @property
    def preprocessor(self) -> AbstractPreprocessor:
        with self.gin_scope():
            preprocessor = self.task.model.preprocessor
        preprocessor.preprocess = self.gin_scope()(preprocessor.preprocess)  # type: ignore[method-assign]
        return preprocessor

    @contextlib.contextmanager
    def gin_scope(self) -> Iterator[None]:
        with gin.config_scope(self.task._gin_scope):
            yield

    def get_run_config(self) -> Any:
        return self.owner.get_run_config()

    def model_fn(
        self, features: Any, labels: Any, mode: str, config: Any = None, params: Params = None
    ) -> Any:
        """For EVAL and PREDICT."""
        if mode == TRAIN:
            self.owner.model_fn()
        with self.gin_scope(), self.owner._sharing.task(self.name):
            spec = self.task.model.model_fn(features, labels, mode, config, params)
        return spec._replace(scaffold=scaffolds.for_inference(self.owner))

    def train_step(self, features: Any, labels: Any, config: Any, params: Params) -> TaskStep:
        params = (params or {}) | {"batch_size": _batch_size(features, labels)}
        with self.gin_scope(), self.owner._sharing.task(self.name):
            call = modes.check_inputs(self.task.model, features, labels, TRAIN, config, params)
            with recording_training_state():
                count = tf1.get_variable(
                    TASK_STEP, [], tf.int64, tf1.zeros_initializer(), trainable=False
                )
            call = dataclasses.replace(call, own_step=count)
            step = modes.train_step(call, modes.run_network(call))
            with tf.control_dependencies([step.train_op]):
                train_op = count.assign_add(1, read_value=False)
            return TaskStep(step.loss, train_op, tf1.summary.merge_all())


def _batch_size(features: Any, labels: Any) -> int | None:
    return tf.nest.flatten([features, labels])[0].shape[0]


def build_training(
    model: "MultiTaskModel",
    features: Mapping[str, Any],
    labels: Mapping[str, Any],
    config: Any,
    params: Params,
) -> tuple[Any, dict[str, TaskStep]]:
    """From inputs by task, builds every task's step. The spec's own train op does nothing."""
    # Sorted, so that the order of the tasks does not decide which one initialises the trunk.
    steps = {
        name: TaskModel(model, name).train_step(features[name], labels[name], config, params)
        for name in sorted(model.tasks)
    }
    model._sharing.check_all_matched()
    if tf1.summary.all_v2_summary_ops():
        raise ModelError("A task cannot write TensorFlow 2 summaries. Use tf.compat.v1.summary.")
    averages = MovingAverages(model.average_decay) if model.use_avg_model_params else None
    if averages:
        steps = {
            name: dataclasses.replace(step, train_op=averages.after(step.train_op))
            for name, step in steps.items()
        }
    spec = Host().train_spec(
        tf.constant(0.0),
        tf.no_op(),
        lambda: scaffolds.for_training(model, config, averages),
        hooks.recording_hooks(model, TRAIN, hooks.output_dir(TRAIN, config, {})),
    )
    return spec, steps
