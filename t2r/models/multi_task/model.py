"""Several models that take turns at training, and share some of their variables."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import gin

from t2r import files
from t2r.checkpoints import default_init_from_checkpoint_fn
from t2r.checkpoints.renaming import Rules
from t2r.config.state import bound_value
from t2r.data import AbstractInputGenerator
from t2r.errors import ConfigError, ModelError, require_counts, require_instance
from t2r.models.abstract import AbstractT2RModel
from t2r.models.multi_task.graphs import TaskModel
from t2r.models.multi_task.schedulers import RoundRobinScheduler, TaskScheduler
from t2r.models.multi_task.sharing import Sharing
from t2r.specs import flatten_spec_structure

_SIGNATURES = ("serving_default", "tf_example", "regression")
_WHOLE_RUN_METHODS = (
    "model_fn",
    "maybe_init_from_checkpoint",
    "scaffold_fn",
    "get_run_config",
    "get_session_config",
)
_PER_TASK_ARGUMENTS = ("create_optimizer_fn", "preprocessor_cls", "summarize_gradients")


@gin.configurable(module="t2r.models")
@dataclasses.dataclass
class Task:
    """An ordinary model, with its data and its schedule. Its gin scope applies to its graph too.

    Args:
        model: Any model.
        input_generator_train: Every task has one, or none has.
        input_generator_eval: One generator, evaluated into `eval_TASK/`, or several by name, into
            `eval_TASK_NAME/`.
        evaluators: Further evaluations, such as rollouts, into `eval_TASK_NAME/`.
        steps_per_turn: How many steps it trains for each time that the scheduler picks it.
        eval_checkpoint: Makes the job evaluate this checkpoint, and neither train nor export.
    """

    model: AbstractT2RModel
    input_generator_train: AbstractInputGenerator | None = None
    input_generator_eval: AbstractInputGenerator | Mapping[str, AbstractInputGenerator] | None = (
        None
    )
    evaluators: Sequence[Any] = ()
    steps_per_turn: int = 1
    eval_checkpoint: files.PathLike | None = None
    _gin_scope: list[str] = dataclasses.field(init=False, default_factory=gin.current_scope)

    def __post_init__(self) -> None:
        require_instance(self.model, AbstractT2RModel, "Task.model")
        require_counts("Task", steps_per_turn=self.steps_per_turn)


@gin.configurable(module="t2r.models")
class MultiTaskModel(AbstractT2RModel):
    """Named tasks, with one global step, one moving average, one checkpoint and one export.

    Args:
        tasks: By name. A task's variables are called `NAME/...`.
        rename: Regular expressions on those names, and what replaces each. Variables that end up
            with one name are one variable.
        scheduler: Picks the task for each turn. By default a `RoundRobinScheduler`.
        **kwargs: The warm start and the moving average are set here, and not on a task's model.
    """

    def __init__(
        self,
        tasks: Mapping[str, Task],
        rename: Rules | None = None,
        scheduler: TaskScheduler | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if misplaced := [name for name in _PER_TASK_ARGUMENTS if kwargs.get(name)]:
            raise ConfigError(
                f"MultiTaskModel.{misplaced[0]} would not apply, since each task has its own. Set "
                f"it on the tasks' models, or for all as AbstractT2RModel.{misplaced[0]}."
            )
        if not isinstance(tasks, Mapping) or not tasks:
            raise ConfigError(
                f"MultiTaskModel.tasks is {tasks!r}; expected, say, {{'reach': @reach/Task()}}."
            )
        for name, task in tasks.items():
            self._check_task(name, require_instance(task, Task, f"The task {name!r}"))
        self.tasks = dict(tasks)
        self.scheduler = require_instance(
            scheduler or RoundRobinScheduler(), TaskScheduler, "MultiTaskModel.scheduler"
        )
        self.scheduler.check(list(tasks))
        self._sharing = Sharing(rename)

    @property
    def task_models(self) -> dict[str, TaskModel]:
        """Each task by itself, to evaluate, export or predict with."""
        return {name: TaskModel(self, name) for name in self.tasks}

    def get_feature_specification(self, mode: str) -> Any:
        specs = {name: t.model.get_feature_specification(mode) for name, t in self.tasks.items()}
        return flatten_spec_structure(specs)

    def get_label_specification(self, mode: str) -> Any:
        specs = {name: t.model.get_label_specification(mode) for name, t in self.tasks.items()}
        return flatten_spec_structure(specs)

    def model_fn(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelError(
            "A MultiTaskModel has a graph for each task. Train it with train_eval_model, and use "
            "task_models[NAME] for one task's evaluation or predictions."
        )

    inference_network_fn = model_train_fn = model_fn

    def _check_task(self, name: Any, task: Task) -> None:
        if not re.fullmatch(r"[A-Za-z][\w-]*", str(name), re.ASCII) or name in _SIGNATURES:
            raise ConfigError(
                f"A task cannot be called {name!r}. Its name goes into variables, folders and "
                f"signatures: start with a letter, go on with letters, digits, _ or -, and avoid "
                f"{', '.join(_SIGNATURES)}."
            )
        model = task.model
        if model.is_device_tpu or self.is_device_tpu:
            raise ConfigError("A MultiTaskModel cannot train on a TPU. Set device_type = 'cpu'.")
        misplaced = [
            method
            for method in _WHOLE_RUN_METHODS
            if getattr(type(model), method) is not getattr(AbstractT2RModel, method)
        ]
        if model.use_avg_model_params and not self.use_avg_model_params:
            misplaced.append("use_avg_model_params")
        if any(fn not in self._init_from_checkpoint_fns for fn in model._init_from_checkpoint_fns):
            misplaced.append("init_from_checkpoint_fn")
        if model.use_avg_model_params and model.average_decay != self.average_decay:
            misplaced.append("average_decay")
        source = bound_value(default_init_from_checkpoint_fn, "checkpoint")
        with gin.config_scope(task._gin_scope):
            if bound_value(default_init_from_checkpoint_fn, "checkpoint") != source:
                misplaced.append("default_init_from_checkpoint_fn.checkpoint")
        if misplaced:
            raise ConfigError(
                f"The model of the task '{name}' has its own {' and '.join(misplaced)}, which "
                "would not apply: all tasks are one run. Move that to the MultiTaskModel."
            )
