"""The one hook that writes and prunes checkpoints."""

import concurrent.futures
import dataclasses
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from t2r.checkpoints import KeepEvery, KeepLast, folder, writing
from t2r.checkpoints.folder import Checkpoint
from t2r.checkpoints.names import owner_of
from t2r.checkpoints.reader import is_finite, is_usable
from t2r.checkpoints.retention import KeepRule, to_remove
from t2r.checkpoints.saver import saved_tensors
from t2r.compat import tf1
from t2r.compat.variables import pads_step_number
from t2r.log import logger
from t2r.manifest.run import RunDirectory
from t2r.training.evaluation.publishing import Publisher
from t2r.training.hooks.steps import Steps, non_finite
from t2r.training.run import Run


@dataclasses.dataclass(frozen=True)
class Saving:
    """How a run keeps its checkpoints."""

    rules: Sequence[KeepRule]  # Besides those of the Saver.
    in_background: bool
    publisher: Publisher


def _reads_session_after_save(listener: Any) -> bool:
    listens = type(listener).after_save is not tf1.train.CheckpointSaverListener.after_save
    return listens and getattr(listener, "reads_session", True)


def _yield_to_training() -> None:
    if sys.platform == "linux":  # Elsewhere, the priority is the whole process's.
        os.nice(5)


class CheckpointHook(tf1.train.CheckpointSaverHook):
    """Takes a snapshot between two steps, and writes it on another thread.

    A checkpoint is evaluated and exported once it is on the disk, and before the next is taken.
    The base class only keeps the Estimator from adding its own hook.
    """

    def __init__(self, run: Run, steps: Steps, saving: Saving, saved_step: int | None) -> None:
        super().__init__(run.model_dir, save_steps=1)
        self._run, self._steps, self._saving = run, steps, saving
        self._saved_step = saved_step
        self.is_ending = False
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "t2r-save", _yield_to_training)
        self._pending: concurrent.futures.Future[Checkpoint] | None = None

    def attach(self, saver: Any, listeners: Sequence[Any]) -> None:
        """Called while the graph is built."""
        self._saver = saver
        self._listeners.extend(listeners)
        self._in_background = self._saving.in_background
        if self._in_background and any(map(_reads_session_after_save, listeners)):
            logger.info("Training waits for each save, so that listeners see the saved weights.")
            self._in_background = False

    def begin(self) -> None:
        for listener in self._listeners:
            if not isinstance(listener, tf1.train.SessionRunHook):  # A hook is begun as a hook.
                listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._tensors = saved_tensors(self._saver, session.graph)
        self._last_save = time.monotonic()
        # State such as a running minimum may start at infinity.
        trainable = {v.name.removesuffix(":0") for v in tf1.trainable_variables()}
        state = {
            each.name: each.tensor
            for each in self._tensors
            if each.name not in trainable and owner_of(each.name, trainable) is None
        }
        self._may_be_infinite = {
            name for name, value in session.run(state).items() if not is_finite(np.asarray(value))
        }
        if self._saved_step is None:
            self._save(session, self._steps.step)
            self._finish(session, publish=False)

    def before_run(self, run_context: Any) -> None:
        return None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        session, config, step = run_context.session, self._run.config, self._steps.step
        is_due = self._steps.passes(config.save_checkpoints_steps) or self._run.is_last(step)
        if config.save_checkpoints_secs:
            is_due |= time.monotonic() - self._last_save >= config.save_checkpoints_secs
        wants_stop = False
        if self._pending and (is_due or self._pending.done()):
            wants_stop = self._finish(session)
        if is_due:
            self._save(session, step)
            if not self._in_background or self._run.is_last(step):
                wants_stop |= self._finish(session, is_final=self._run.is_last(step))
        if wants_stop:
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self.is_ending = True
        if self._saved_step != self._steps.step:
            self._finish(session)
            self._save(session, self._steps.step)
        self._finish(session, is_final=True)
        self._prune()
        for listener in self._listeners:
            if not isinstance(listener, tf1.train.SessionRunHook):
                listener.end(session, self._steps.step)
        self.is_ending = False

    def close(self) -> None:
        """Lets a save that is under way finish, however training ended."""
        self._thread.shutdown()
        if self._pending:  # If that save failed, it failed first.
            self._pending.result()

    def _save(self, session: Any, step: int) -> None:
        for listener in self._listeners:
            listener.before_save(session, step)
        snapshot = session.run([each.tensor for each in self._tensors])
        # In a cluster the other workers have gone on, and the name and the content must agree.
        snapshot = [
            step if each.name == "global_step" else value
            for each, value in zip(self._tensors, snapshot, strict=True)
        ]
        self._pending = self._thread.submit(self._write, step, snapshot)
        self._saved_step, self._last_save = step, time.monotonic()

    def _write(self, step: int, snapshot: list[Any]) -> Checkpoint:
        values = [each.holding(value) for each, value in zip(self._tensors, snapshot, strict=True)]
        bad = [
            name
            for name, _, value in values
            if not is_usable(value, may_be_infinite=name in self._may_be_infinite)
        ]
        if bad:
            raise non_finite(f"These variables are not finite at step {step}:", bad)
        number = f"{step:08}" if pads_step_number(self._saver) else str(step)
        prefix = os.path.join(self._run.model_dir, f"model.ckpt-{number}")
        writing.write_checkpoint(prefix, values)
        return self._prune()[-1]

    def _finish(self, session: Any, is_final: bool = False, publish: bool = True) -> bool:
        """Waits for the pending save, and passes it on. Returns whether a listener asks to stop."""
        pending, self._pending = self._pending, None
        if pending is None:
            return False
        checkpoint = pending.result()
        tf1.summary.FileWriterCache.get(self._run.model_dir).flush()
        wants_stop = [listener.after_save(session, checkpoint.step) for listener in self._listeners]
        if publish:
            started = time.monotonic()
            self._saving.publisher.publish(checkpoint, is_final)
            self._last_save += time.monotonic() - started  # Or a slow evaluation would never end.
        return any(wants_stop)

    def _prune(self) -> list[Checkpoint]:
        """Updates the state file, then removes what no rule keeps. Returns what stays."""
        model_dir, definition = self._run.model_dir, self._saver.saver_def
        checkpoints = folder.run_checkpoints(model_dir)
        rules = [KeepLast(definition.max_to_keep or len(checkpoints)), *self._saving.rules]
        if definition.keep_checkpoint_every_n_hours:
            rules.append(KeepEvery(None, definition.keep_checkpoint_every_n_hours))
        scored = (
            self._saving.publisher.scores.with_metrics(checkpoints)
            if self._saving.rules
            else checkpoints
        )
        started = min(start.time for start in RunDirectory(model_dir).starts())
        unwanted = to_remove(scored, rules, started)
        kept = [each for each in checkpoints if each not in unwanted]
        folder.write_state(model_dir, kept)
        for checkpoint in unwanted:
            writing.remove_checkpoint(checkpoint.prefix)
        return kept
