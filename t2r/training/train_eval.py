"""The entry point that a config drives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin

from t2r import files
from t2r.checkpoints import folder
from t2r.checkpoints.folder import Checkpoint
from t2r.checkpoints.reader import Reader
from t2r.checkpoints.recovery import newest_intact
from t2r.checkpoints.retention import KeepBest, KeepRule
from t2r.compat.graphs import close_summary_writer
from t2r.data import AbstractInputGenerator
from t2r.errors import require_instance
from t2r.export import DefaultExportGenerator, create_default_exporters
from t2r.log import logger
from t2r.models import AbstractT2RModel
from t2r.models.tpu_wrapper import for_its_device
from t2r.training import arguments
from t2r.training.attempt import Training
from t2r.training.distributed import cluster
from t2r.training.evaluation.base import Evaluator
from t2r.training.evaluation.publishing import Publisher
from t2r.training.fast_loop.speed import TrainingSpeed, tune_allocator
from t2r.training.hooks.builders import HookBuilder
from t2r.training.hooks.saving import Saving
from t2r.training.job import Inputs, plan_job
from t2r.training.lock import trainer_lock
from t2r.training.outcome import Outcome, newest_exports
from t2r.training.run import Run
from t2r.training.signals import Interrupts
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
    eval_checkpoint: files.PathLike | None = None,
) -> Outcome:
    """Trains, evaluates or both, and exports. Called again, it resumes.

    Args:
        t2r_model: A `MultiTaskModel`'s tasks hold their own generators and evaluators.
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
        train_hook_builders: `HookBuilder`s for every process that trains.
        chief_train_hook_builders: Those for the chief alone.
        eval_hook_builders: Those for each evaluation on data.
        keep_checkpoints: Rules such as `KeepBest`, for checkpoints to keep besides the last few.
        evaluators: Further evaluations of each checkpoint, such as rollouts.
        eval_checkpoint: Makes the job evaluate this checkpoint, and neither train nor export.
    """
    model = for_its_device(require_instance(t2r_model, AbstractT2RModel, "t2r_model"))
    last_step = arguments.count(max_train_steps, "max_train_steps")
    run = Run(model, arguments.run_config(model, model_dir), last_step, Interrupts())
    spec = arguments.eval_spec(eval_steps, eval_throttle_secs)
    inputs = Inputs(input_generator_train, input_generator_eval, evaluators, eval_checkpoint)
    job = plan_job(run, inputs, spec, eval_hook_builders, use_continuous_eval)
    export_generator = require_instance(
        export_generator or DefaultExportGenerator(), DefaultExportGenerator, "export_generator"
    )
    create_exporters = create_exporters_fn or create_default_exporters
    exporters = [*(create_exporters(model, export_generator) or ()), *spec.exporters]
    publisher = Publisher(
        run,
        job.evaluations,
        () if job.pinned else exporters,  # It could put `export/latest` back in time.
        spec.throttle_secs,
        spec.start_delay_secs,
    )
    builders = arguments.hook_builders(train_hook_builders)
    builders += arguments.hook_builders(chief_train_hook_builders) if run.config.is_chief else []
    try:
        with run.interrupts:
            if run.config.task_type == "ps":
                cluster.serve_parameters(run)
            elif job.follows:
                publisher.follow()
            elif job.generators:
                rules = arguments.keep_rules(keep_checkpoints)
                _train(run, job.generators, builders, rules, publisher)
            else:
                return _outcome(run, publisher, _evaluate_once(run, publisher, job.pinned))
    finally:
        for path in (run.model_dir, *(evaluation.folder for evaluation in job.evaluations)):
            close_summary_writer(path)
    return _outcome(run, publisher, *folder.run_checkpoints(run.model_dir)[-1:])


def _outcome(run: Run, publisher: Publisher, checkpoint: Checkpoint | None = None) -> Outcome:
    if checkpoint is None:
        raise folder.no_checkpoint(run.model_dir)
    (scored,) = publisher.scores.with_metrics([checkpoint])
    metrics, exports = dict(scored.metrics or {}), newest_exports(run.model_dir)
    return Outcome(run.model_dir, scored.step, scored.prefix, metrics, exports)


def _train(
    run: Run,
    generators: Sequence[AbstractInputGenerator],
    builders: list[HookBuilder],
    rules: list[KeepRule],
    publisher: Publisher,
) -> None:
    speed = TrainingSpeed()
    tune_allocator(speed)
    training = Training(
        run, generators, builders, Saving(rules, speed.background_saving, publisher), speed
    )
    if not run.config.is_chief:
        return work(training)
    if not publisher.evaluations and any(isinstance(rule, KeepBest) for rule in rules):
        logger.warning("KeepBest keeps every checkpoint until an evaluator has scored it.")
    with trainer_lock(run.model_dir):
        return train(training)


def _evaluate_once(run: Run, publisher: Publisher, pinned: str | None) -> Checkpoint:
    if not pinned and not folder.run_checkpoints(run.model_dir):
        raise folder.no_checkpoint(run.model_dir)
    with newest_intact(pinned or run.model_dir) as (prefix, private):
        checkpoint = Checkpoint(Reader(private).step or 0, 0, prefix)
        publisher.publish(checkpoint, True, private)
    return checkpoint
