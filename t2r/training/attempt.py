"""One call of `Estimator.train`, with t2r's hooks and checks around it."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import gin

from t2r import files
from t2r.checkpoints.reader import Reader
from t2r.checkpoints.recovery import Survey
from t2r.checkpoints.saver import CheckedSaver, MisfitError, registered_saver
from t2r.compat import tf, tf1
from t2r.compat.estimator import before_training
from t2r.compat.tpu import without_signal_hook
from t2r.config.state import changed_settings
from t2r.data import AbstractInputGenerator
from t2r.errors import DataError
from t2r.log import logger
from t2r.manifest.run import RunDirectory
from t2r.models import MultiTaskModel
from t2r.training.distributed import cluster
from t2r.training.fast_loop.speed import TrainingSpeed
from t2r.training.hooks.progress import ProgressHook
from t2r.training.hooks.recording import StartRecordHook, SummaryHook
from t2r.training.hooks.saving import CheckpointHook, Saving
from t2r.training.hooks.steps import Steps, non_finite
from t2r.training.programs.single import Program
from t2r.training.programs.tasks import TaskProgram
from t2r.training.programs.tpu import TPUProgram
from t2r.training.run import Run, explaining_input_errors

_NON_FINITE_OP = re.compile(r"(?:Nan|Infinity) in summary histogram.*|.*Tensor had .*(?:NaN|Inf).*")


@dataclasses.dataclass(frozen=True)
class Training:
    run: Run
    generators: Sequence[AbstractInputGenerator]  # One, or one for each task.
    hook_builders: Sequence[Any]
    saving: Saving
    speed: TrainingSpeed


class Attempt:
    def __init__(self, training: Training, found: Survey) -> None:
        self._training, self._found = training, found
        self._run = run = training.run
        self._steps = Steps(run, found.step)
        self._checkpoints = CheckpointHook(
            run, self._steps, training.saving, found.step if found.newest else None
        )
        self._program = _kind_of_program(run.model)(run, training.generators, training.speed, found)

    def train_in_cluster(self) -> int:
        """Returns how many steps this task took."""
        run = self._run
        cluster.start_server(run)

        def is_over() -> bool:
            return not self._checkpoints.is_ending and bool(
                run.interrupts.pending or cluster.is_finished(run)
            )

        cluster.run_while_needed(self.train, is_over)
        return self._steps.calls

    def train(self) -> None:
        run, steps, program = self._run, self._steps, self._program
        estimator = program.estimator()
        before_training(estimator, self._finish_spec)
        self._added = run.build_hooks(self._training.hook_builders, estimator)
        added = [
            h for h in self._added if isinstance(h, tf1.train.SessionRunHook) or not _is_listener(h)
        ]
        progress = ProgressHook(run, steps)
        hooks = [steps, progress, *added]
        if run.config.is_chief:
            hooks[1:1] = (
                StartRecordHook(run, steps, program.optional_features),
                SummaryHook(run, steps),
            )
            hooks.append(self._checkpoints)
        try:
            with explaining_input_errors(*program.generators):
                program.train(estimator, hooks)
        except tf.errors.InvalidArgumentError as error:
            if cause := _NON_FINITE_OP.search(error.message):
                raise non_finite(
                    f"A tensor is not finite at step {steps.next_step - 1}: {cause[0].strip()}", []
                ) from error
            raise
        finally:
            progress.end()
            self._checkpoints.close()
        if not steps.calls and not run.interrupts.pending:
            source = steps.driver.task or type(program.generators[0]).__name__
            raise DataError(f"The training data of {source} holds no batch. Check its source.")
        if run.max_steps and steps.step < run.max_steps and not run.interrupts.pending:
            logger.warning(
                "Training ended at step %d of %d: the input ran out, or a hook asked to stop.",
                steps.step,
                run.max_steps,
            )

    def _finish_spec(self, spec: Any) -> Any:
        spec = without_signal_hook(spec)
        saver = CheckedSaver(registered_saver(spec.scaffold), resuming=True)
        if self._run.config.is_chief:
            self._prepare_folder(saver)
        hooks = [*self._added, *spec.training_hooks, *spec.training_chief_hooks]
        driver = self._program.driver(spec, hooks, self._steps)
        self._steps.attach(driver)
        self._checkpoints.attach(saver, list(filter(_is_listener, hooks)))
        scaffold = tf1.train.Scaffold(saver=saver, copy_from_scaffold=spec.scaffold)
        return spec._replace(train_op=driver.train_op, loss=driver.loss, scaffold=scaffold)

    def _prepare_folder(self, saver: CheckedSaver) -> None:
        """The folder is first changed here, when the graph is known to fit its checkpoint."""
        newest = self._found.newest
        if newest:
            try:
                saver.check(tf1.get_default_graph(), Reader(newest.prefix))
            except MisfitError as error:
                raise MisfitError(
                    error.message + _changes_since_last_start(self._run.model_dir)
                ) from None
            logger.info("Resuming from %s", newest.prefix)
        self._found.repair()
        if newest and newest.step > 0:
            self._training.saving.publisher.catch_up(newest, is_final=False)


def _kind_of_program(model: Any) -> type[Program]:
    if isinstance(model, MultiTaskModel):
        return TaskProgram
    return TPUProgram if model.is_device_tpu else Program


def _is_listener(hook: Any) -> bool:
    return isinstance(hook, tf1.train.CheckpointSaverListener)


def _changes_since_last_start(model_dir: str) -> str:
    paths = [
        RunDirectory(model_dir).config_file(start.step)
        for start in RunDirectory(model_dir).starts()[-1:]
    ]
    if not paths or not files.exists(paths[0]):
        return ""
    changes = changed_settings(files.read_bytes(paths[0]).decode(), gin.config_str())
    if not changes:
        return "\nNo gin setting has changed since the run was last started, so the code has."
    return "\n  ".join(
        ["\nThese gin settings have changed since the run was last started:", *changes]
    )
