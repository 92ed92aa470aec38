"""What an evaluation of one checkpoint is, and the kind that a user's `Evaluator` does."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from t2r.checkpoints.reader import Reader
from t2r.compat import tf, tf1
from t2r.manifest.run import RunDirectory
from t2r.models import AbstractT2RModel
from t2r.models.multi_task.graphs import TaskModel
from t2r.training.run import Run


class Interrupted(Exception):
    """Abandons an evaluation, whose metrics would cover only a part of the data."""


class Evaluator(abc.ABC):
    """Scores checkpoints by other means than the EVAL graph, into `eval_NAME/`."""

    name: str

    @abc.abstractmethod
    def evaluate(
        self,
        t2r_model: AbstractT2RModel,
        checkpoint: str,
        output_dir: str,
        should_stop: Callable[[], bool],
    ) -> dict[str, float]:
        """Returns metrics by name, and may write files of its own to `output_dir`.

        Once `should_stop()` is true, it may return anything at once.
        """

    def check(self, t2r_model: AbstractT2RModel) -> None:
        """Called before training starts, to raise what would otherwise be found after it."""
        return


@dataclasses.dataclass(frozen=True)
class Evaluation(abc.ABC):
    run: Run
    name: str | None
    task: TaskModel | None = dataclasses.field(default=None, kw_only=True)

    @property
    def model(self) -> Any:
        return self.task or self.run.model

    @property
    def folder(self) -> str:
        return RunDirectory(self.run.model_dir).eval_dir(self.name)

    def _gin_scope(self) -> contextlib.AbstractContextManager[None]:
        return self.task.gin_scope() if self.task else contextlib.nullcontext()

    @abc.abstractmethod
    def check(self) -> None:
        """Finds a wrong path or setting before training and not after."""

    @abc.abstractmethod
    def __call__(self, prefix: str) -> dict[str, float]:
        """Writes the events, and returns the scalar metrics."""


@dataclasses.dataclass(frozen=True)
class CustomEvaluation(Evaluation):
    evaluator: Evaluator

    def check(self) -> None:
        with self._gin_scope():
            self.evaluator.check(self.model)

    def __call__(self, prefix: str) -> dict[str, float]:
        with self._gin_scope():
            metrics = self.evaluator.evaluate(
                self.model, prefix, self.folder, lambda: bool(self.run.interrupts.pending)
            )
        if self.run.interrupts.pending:
            raise Interrupted
        write_scalar_events(self.folder, Reader(prefix).step, metrics)
        return {name: float(value) for name, value in metrics.items()}


def write_scalar_events(folder: str, step: int | None, metrics: dict[str, float]) -> None:
    summary = tf1.Summary(value=[{"tag": k, "simple_value": v} for k, v in metrics.items()])
    with tf.Graph().as_default():
        tf1.summary.FileWriterCache.get(folder).add_summary(summary, step)
