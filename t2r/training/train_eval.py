"""The entry point that a config drives."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gin

from t2r import files
from t2r.checkpoints import folder
from t2r.checkpoints.recovery import newest_intact
from t2r.checkpoints.retention import KeepBest, KeepRule
from t2r.compat.graphs import close_summary_writer
from t2r.config.state import call_with_defaults
from t2r.data import AbstractInputGenerator
from t2r.errors import ConfigError
from t2r.export import DefaultExportGenerator, create_default_exporters
from t2r.log import logger
from t2r.manifest.export import list_versions
from t2r.models import AbstractT2RModel, registered
from t2r.training import cluster
from t2r.training.evaluation import CustomEvaluation, DataEvaluation, Evaluation, Evaluator
from t2r.training.hook_builders import HookBuilder
from t2r.training.lock import trainer_lock
from t2r.training.publishing import Publisher
from t2r.training.run import Run
from t2r.training.saving import Saving
from t2r.training.signals import Interrupts
from t2r.training.speed import TrainingSpeed
from t2r.training.trainer import Training, train, work


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Where a run stands."""

    model_dir: str
    step: int
    checkpoint: str
    metrics: dict[str, float]  # Of that checkpoint, if it was evaluated.
    exports: dict[str, str]  # The newest version in each folder of `export/`.


@gin.configurable(module="t2r.training")
def train_eval_model(
    t2r_model: AbstractT2RModel | None = None,
    input_generator_train: AbstractInputGenerator | None = None,
    input_generator_eval: AbstractInputGenerator
    | Mapping[str, AbstractInputGenerator]
    | None = None,
    max_train_steps: int | None = 1000,
    model_dir: files.PathLike | None = None,
    eval_steps: int | None = 100,
    eval_throttle_secs: float = 0,
    create_exporters_fn: Callable[..., Sequence[Any]] | None = None,
    export_generator: DefaultExportGenerator | None = None,
    use_continuous_eval: bool = False,
    train_hook_builders: Sequence[HookBuilder] | None = None,
    chief_train_hook_builders: Sequence[HookBuilder] | None = None,
    eval_hook_builders: Sequence[HookBuilder] | None = None,
    keep_checkpoints: Sequence[KeepRule] = (),
    evaluators: Sequence[Evaluator] = (),
) -> Outcome:
    """Trains, evaluates or both, and exports. Called again, it resumes.

    Args:
        input_generator_train: Without it, the newest checkpoint is evaluated.
        input_generator_eval: One generator, or several by name, each with its own `eval_NAME/`.
            Without it, only the last checkpoint is exported.
        max_train_steps: The step to train up to; None for as long as the input lasts.
        model_dir: The run directory. There is no default.
        eval_steps: The most batches in an evaluation; None for each example once.
        eval_throttle_secs: The least time between evaluations. The last checkpoint gets one anyway.
        create_exporters_fn: From (model, export generator) to exporters; by default
            `create_default_exporters`.
        export_generator: Sets the format of those exports; by default a SavedModel.
        use_continuous_eval: Without training input, evaluates each checkpoint as another process
            writes it, and returns after `max_train_steps`.
        keep_checkpoints: Rules such as `KeepBest`, for checkpoints to keep besides the last few.
        evaluators: Further evaluations of each checkpoint, such as rollouts.
    """
    model = require_instance(t2r_model, AbstractT2RModel, "t2r_model")
    if input_generator_train is None and input_generator_eval is None and not evaluators:
        raise ConfigError(
            "Set train_eval_model.input_generator_train, input_generator_eval or both."
        )
    for name, count in (("max_train_steps", max_train_steps), ("eval_steps", eval_steps)):
        if count is not None and (not isinstance(count, int | float) or count < 1 or count % 1):
            raise ConfigError(f"{name} is {count!r}; expected a whole number above 0, or None.")
    run = Run(
        model, _run_config(model, model_dir), max_train_steps and int(max_train_steps), Interrupts()
    )
    with _blaming("tf.estimator.EvalSpec or eval_throttle_secs"):
        spec = call_with_defaults(
            registered.EvalSpec,
            input_fn=lambda: None,
            steps=eval_steps and int(eval_steps),
            throttle_secs=eval_throttle_secs or 0,
            start_delay_secs=0,
        )
    task = run.config.task_type
    export_generator = require_instance(
        export_generator or DefaultExportGenerator(), DefaultExportGenerator, "export_generator"
    )
    evaluations: list[Evaluation] = [
        DataEvaluation(run, name, generator, spec.steps, spec.hooks, _builders(eval_hook_builders))
        for name, generator in _named_generators(input_generator_eval, spec.name).items()
    ]
    for evaluator in _as_list(evaluators):
        evaluations.append(
            CustomEvaluation(
                run, require_instance(evaluator, Evaluator, "evaluators").name, evaluator
            )
        )
    if run.in_cluster and evaluations and run.config.is_chief:
        logger.info("In a cluster, the task of type 'evaluator' evaluates.")
        evaluations = []
    exporters = (create_exporters_fn or create_default_exporters)(model, export_generator)
    publisher = Publisher(
        run,
        evaluations,
        [*(exporters or ()), *spec.exporters],
        spec.throttle_secs,
        spec.start_delay_secs,
    )
    try:
        with run.interrupts:
            if task == "ps":
                cluster.serve_parameters(run)
            elif task == "evaluator" or (use_continuous_eval and input_generator_train is None):
                publisher.follow()
            elif input_generator_train is None:
                _evaluate_newest(run, publisher)
            else:
                if use_continuous_eval:
                    logger.warning(
                        "use_continuous_eval needs input_generator_train = None. This process trains."
                    )
                builders = _builders(train_hook_builders)
                builders += _builders(chief_train_hook_builders) if run.config.is_chief else []
                _train(run, input_generator_train, builders, _rules(keep_checkpoints), publisher)
    finally:
        for path in (run.model_dir, *(evaluation.folder for evaluation in evaluations)):
            close_summary_writer(path)
    return _outcome(run, publisher)


def _train(
    run: Run,
    generator: Any,
    builders: list[HookBuilder],
    rules: list[KeepRule],
    publisher: Publisher,
) -> None:
    generator = require_instance(generator, AbstractInputGenerator, "input_generator_train")
    speed = TrainingSpeed()
    speed.tune_allocator()
    training = Training(
        run, generator, builders, Saving(rules, speed.background_saving, publisher), speed
    )
    if not run.config.is_chief:
        return work(training)
    if not publisher.evaluations and any(isinstance(rule, KeepBest) for rule in rules):
        logger.warning("KeepBest keeps every checkpoint until an evaluator has scored it.")
    with trainer_lock(run.model_dir):
        return train(training)


def require_instance(value: Any, kind: type, setting: str) -> Any:
    if not isinstance(value, kind):
        raise ConfigError(
            f"train_eval_model.{setting} is {value!r}; expected an instance of {kind.__name__}. "
            "In gin, write @Name() with the parentheses."
        )
    return value


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] * (given is not None)


def _builders(given: Any) -> list[HookBuilder]:
    return [
        each
        if hasattr(each, "create_hooks") and not isinstance(each, type)
        else require_instance(each, HookBuilder, "*_hook_builders")
        for each in _as_list(given)
    ]


def _rules(given: Any) -> list[KeepRule]:
    return [
        require_instance(each() if isinstance(each, type) else each, KeepRule, "keep_checkpoints")
        for each in _as_list(given)
    ]


def _named_generators(given: Any, default_name: str | None) -> dict[str | None, Any]:
    named = given if isinstance(given, Mapping) else {default_name: given} if given else {}
    return {
        name: require_instance(each, AbstractInputGenerator, "input_generator_eval")
        for name, each in named.items()
    }


@contextlib.contextmanager
def _blaming(setting: str) -> Iterator[None]:
    """TensorFlow's classes check their own arguments, and gin marks the errors that they raise."""
    try:
        yield
    except (TypeError, ValueError) as error:
        cause, is_from_gin, _ = str(error).partition("\n  In call to configurable")
        if not is_from_gin:
            raise
        raise ConfigError(f"{setting} is wrong: {cause}") from error


def _run_config(model: AbstractT2RModel, model_dir: files.PathLike | None) -> Any:
    cluster.check_tf_config()
    if model.is_device_tpu:
        raise ConfigError("t2r cannot train on a TPU yet. Set device_type to 'cpu' or 'gpu'.")
    with _blaming("tf.estimator.RunConfig"):
        config = model.get_run_config()
    if config.train_distribute or config.eval_distribute:
        raise ConfigError("t2r cannot train with a distribution strategy yet. Leave it unset.")
    if not (model_dir or config.model_dir):
        raise ConfigError(
            "A run needs a folder of its own. Pass --model_dir, or model_dir in Python."
        )
    path = files.normalize(model_dir or config.model_dir)
    files.refuse_glob_characters(path)
    if files.exists(path) and not files.is_dir(path):
        raise ConfigError(f"model_dir is {path}, which is a file. Give a folder.")
    return config.replace(
        model_dir=path, session_config=config.session_config or model.get_session_config()
    )


def _evaluate_newest(run: Run, publisher: Publisher) -> None:
    if not folder.run_checkpoints(run.model_dir):
        raise folder.no_checkpoint(run.model_dir)
    with newest_intact(run.model_dir) as (prefix, private):
        publisher.publish(folder.Checkpoint(folder.step_of(prefix), 0, prefix), True, private)


def _outcome(run: Run, publisher: Publisher) -> Outcome:
    (newest,) = publisher.with_metrics(folder.run_checkpoints(run.model_dir)[-1:])
    root = os.path.join(run.model_dir, "export")
    exports = {
        name: path
        for name in files.list_dir(root)
        for path in list_versions(os.path.join(root, name))[-1:]
    }
    return Outcome(run.model_dir, newest.step, newest.prefix, dict(newest.metrics or {}), exports)
