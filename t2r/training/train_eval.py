"""The entry point that a config drives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin

from t2r import files
from t2r.checkpoints import folder
from t2r.checkpoints.recovery import newest_intact
from t2r.checkpoints.retention import KeepBest, KeepRule
from t2r.compat.graphs import close_summary_writer
from t2r.data import AbstractInputGenerator
from t2r.errors import ConfigError
from t2r.export import DefaultExportGenerator, create_default_exporters
from t2r.log import logger
from t2r.models import AbstractT2RModel
from t2r.training import arguments, cluster
from t2r.training.arguments import require_instance
from t2r.training.attempt import Training
from t2r.training.evaluation import CustomEvaluation, DataEvaluation, Evaluation, Evaluator
from t2r.training.hook_builders import HookBuilder
from t2r.training.lock import trainer_lock
from t2r.training.outcome import Outcome, newest_exports
from t2r.training.publishing import Publisher
from t2r.training.run import Run
from t2r.training.saving import Saving
from t2r.training.signals import Interrupts
from t2r.training.speed import TrainingSpeed
from t2r.training.trainer import train, work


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
    config, last_step = (
        arguments.run_config(model, model_dir),
        arguments.count(max_train_steps, "max_train_steps"),
    )
    run = Run(model, config, last_step, Interrupts())
    spec = arguments.eval_spec(eval_steps, eval_throttle_secs)
    evaluations = _evaluations(run, input_generator_eval, spec, eval_hook_builders, evaluators)
    if input_generator_train is None and not evaluations:
        raise ConfigError(
            "Set train_eval_model.input_generator_train, input_generator_eval or both."
        )
    export_generator = require_instance(
        export_generator or DefaultExportGenerator(), DefaultExportGenerator, "export_generator"
    )
    exporters = [
        *((create_exporters_fn or create_default_exporters)(model, export_generator) or ()),
        *spec.exporters,
    ]
    publisher = Publisher(run, evaluations, exporters, spec.throttle_secs, spec.start_delay_secs)
    builders = arguments.hook_builders(train_hook_builders)
    builders += arguments.hook_builders(chief_train_hook_builders) if config.is_chief else []
    try:
        with run.interrupts:
            if config.task_type == "ps":
                cluster.serve_parameters(run)
            elif config.task_type == "evaluator" or (
                use_continuous_eval and not input_generator_train
            ):
                publisher.follow()
            elif input_generator_train is None:
                _evaluate_newest(run, publisher)
            else:
                if use_continuous_eval:
                    logger.warning(
                        "use_continuous_eval needs input_generator_train = None; training."
                    )
                _train(
                    run,
                    input_generator_train,
                    builders,
                    arguments.keep_rules(keep_checkpoints),
                    publisher,
                )
    finally:
        for path in (run.model_dir, *(evaluation.folder for evaluation in evaluations)):
            close_summary_writer(path)
    (newest,) = publisher.with_metrics(folder.run_checkpoints(run.model_dir)[-1:])
    metrics, exports = dict(newest.metrics or {}), newest_exports(run.model_dir)
    return Outcome(run.model_dir, newest.step, newest.prefix, metrics, exports)


def _evaluations(
    run: Run, generators: Any, spec: Any, builders: Any, evaluators: Any
) -> list[Evaluation]:
    evaluations: list[Evaluation] = [
        DataEvaluation(
            run, name, generator, spec.steps, spec.hooks, arguments.hook_builders(builders)
        )
        for name, generator in arguments.named_generators(generators, spec.name).items()
    ]
    for evaluator in arguments.as_list(evaluators):
        require_instance(evaluator, Evaluator, "evaluators")
        evaluations.append(CustomEvaluation(run, evaluator.name, evaluator))
    if evaluations and run.in_cluster and run.config.is_chief:
        logger.info("In a cluster, the task of type 'evaluator' evaluates.")
        return []
    return evaluations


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


def _evaluate_newest(run: Run, publisher: Publisher) -> None:
    if not folder.run_checkpoints(run.model_dir):
        raise folder.no_checkpoint(run.model_dir)
    with newest_intact(run.model_dir) as (prefix, private):
        publisher.publish(folder.Checkpoint(folder.step_of(prefix), 0, prefix), True, private)
