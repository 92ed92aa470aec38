"""What one call of `train_eval_model` has to do, worked out from its inputs or its tasks'."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

from t2r.checkpoints import folder
from t2r.data import AbstractInputGenerator
from t2r.errors import ConfigError, require_instance
from t2r.log import logger
from t2r.models import MultiTaskModel
from t2r.models.multi_task.graphs import TaskModel
from t2r.training import arguments
from t2r.training.distributed import tpu_system
from t2r.training.evaluation.base import CustomEvaluation, Evaluation, Evaluator
from t2r.training.evaluation.on_data import DataEvaluation, TPUEvaluation
from t2r.training.run import Run


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The arguments that a `Task` has too."""

    input_generator_train: Any
    input_generator_eval: Any
    evaluators: Any
    eval_checkpoint: Any


@dataclasses.dataclass(frozen=True)
class Job:
    generators: list[AbstractInputGenerator]  # None at all, if it does not train.
    evaluations: list[Evaluation]
    follows: bool  # Whether it evaluates checkpoints as another process writes them.
    pinned: str | None  # The one checkpoint to evaluate.


def plan_job(run: Run, inputs: Inputs, spec: Any, hook_builders: Any, continuous: bool) -> Job:
    parts = _parts(run.model, inputs)
    pinned = _pinned({"train_eval_model": inputs} | {t.name: own for t, own in parts if t})
    generators = _training_generators(parts)
    if continuous and pinned:
        raise ConfigError("Set either use_continuous_eval or eval_checkpoint, and not both.")
    if continuous and generators and not isinstance(run.model, MultiTaskModel):
        logger.warning("use_continuous_eval needs input_generator_train = None; training.")
        continuous = False
    follows = continuous or run.config.task_type == "evaluator"
    if pinned or follows:
        generators = []
    on_tpu = run.model.is_device_tpu and not generators and tpu_system.is_wanted(evaluating=True)
    kind = TPUEvaluation if on_tpu else DataEvaluation
    builders = arguments.hook_builders(hook_builders)
    evaluations = [
        each for task, own in parts for each in _evaluations(run, task, own, spec, builders, kind)
    ]
    for path, count in collections.Counter(each.folder for each in evaluations).items():
        if count > 1:
            raise ConfigError(f"{count} evaluations would write to {path}. Name them apart.")
    if not generators and not evaluations and run.config.task_type != "evaluator":
        owner = "Task" if parts[0][0] else "train_eval_model"
        if pinned or follows:
            raise ConfigError(f"There is nothing to evaluate on. Set {owner}.input_generator_eval.")
        raise ConfigError(f"Set {owner}.input_generator_train, input_generator_eval or both.")
    if evaluations and generators and run.in_cluster and run.config.is_chief:
        logger.info("In a cluster, the task of type 'evaluator' evaluates.")
        evaluations = []
    return Job(generators, evaluations, follows and not pinned, pinned)


def _parts(model: Any, inputs: Inputs) -> list[tuple[TaskModel | None, Any]]:
    if not isinstance(model, MultiTaskModel):
        return [(None, inputs)]
    for name in ("input_generator_train", "input_generator_eval", "evaluators"):
        if getattr(inputs, name):
            raise ConfigError(
                f"train_eval_model.{name} is set, but each task of a MultiTaskModel has its own. "
                f"Bind Task.{name} instead."
            )
    return [(each, each.task) for each in model.task_models.values()]


def _pinned(owners: dict[str, Any]) -> str | None:
    named = {
        owner: folder.resolve(each.eval_checkpoint)
        for owner, each in owners.items()
        if each.eval_checkpoint
    }
    if len(set(named.values())) > 1:
        lines = [f"  {owner}: {prefix}" for owner, prefix in named.items()]
        raise ConfigError(
            "\n".join(["All tasks are evaluated on one checkpoint, but several are named:", *lines])
            + "\nGive them one eval_checkpoint, and run once for each."
        )
    return next(iter(named.values()), None)


def _training_generators(parts: list[tuple[TaskModel | None, Any]]) -> list[AbstractInputGenerator]:
    if all(own.input_generator_train is None for _, own in parts):
        return []
    return [
        require_instance(
            own.input_generator_train,
            AbstractInputGenerator,
            "input_generator_train" + (f" of the task '{task.name}'" if task else ""),
        )
        for task, own in parts
    ]


def _evaluations(
    run: Run, task: TaskModel | None, own: Any, spec: Any, builders: Any, kind: type[DataEvaluation]
) -> Iterator[Evaluation]:
    def named(name: str | None) -> str | None:
        return "_".join(filter(None, [task.name if task else None, name])) or None

    for name, generator in arguments.named_generators(own.input_generator_eval, spec.name).items():
        yield kind(run, named(name), generator, spec.steps, spec.hooks, builders, task=task)
    for evaluator in arguments.as_list(own.evaluators):
        require_instance(evaluator, Evaluator, "evaluators")
        yield CustomEvaluation(run, named(evaluator.name), evaluator, task=task)
