"""Any model as a list of parts, so that other code need not ask whether it has several tasks."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable

from t2r.models.abstract import AbstractT2RModel
from t2r.models.multi_task.model import MultiTaskModel
from t2r.models.multi_task.task import TaskModel

Model = AbstractT2RModel | TaskModel  # What can be evaluated, exported and predicted with.


@dataclasses.dataclass(frozen=True)
class Part:
    """One network with inputs and outputs of its own: a task, or the whole of an ordinary model."""

    model: Model
    label: str  # How a message names it, at the start of a sentence.
    name: str = ""  # In signatures and folders. Empty if the model has no other part.
    prefix: str = ""  # What its keys start with, where a run lists those of all its parts.
    gin_scope: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def own_keys(self, keys: Iterable[str]) -> list[str]:
        """Picks this part's keys out of a run's, and drops their prefix."""
        return [key.removeprefix(self.prefix) for key in keys if key.startswith(self.prefix)]


def parts_of(model: Model) -> list[Part]:
    """The tasks of a `MultiTaskModel`, in order. Any other model is one part."""
    if isinstance(model, MultiTaskModel):
        return [_task_part(task, name) for name, task in model.task_models.items()]
    if isinstance(model, TaskModel):
        return [_task_part(model, name="")]
    return [Part(model, type(model).__name__)]


def _task_part(task: TaskModel, name: str) -> Part:
    return Part(task, f"The task '{task.name}'", name, f"{task.name}/", task.gin_scope)
