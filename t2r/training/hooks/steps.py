"""The hook that plans each session call, and knows the step and the loss after it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from t2r.checkpoints.difference import fold, shorten
from t2r.checkpoints.reader import is_finite
from t2r.compat import tf1
from t2r.errors import ModelError, NonFiniteError
from t2r.training.fast_loop.loop import StepByStep
from t2r.training.run import Run


class StartMoved(Exception):
    """The session began at another step than the input was built for, so both are built again."""


class Steps(tf1.train.SessionRunHook):
    """Comes before the other hooks, which read `step`, `next_step` and `loss` from it."""

    def __init__(self, run: Run, start_step: int) -> None:
        self._run = run
        self._periods = [
            n for n in (run.config.save_summary_steps, run.config.save_checkpoints_steps) if n
        ]
        self.step = self.next_step = self.previous_step = self._input_step = start_step
        self.loss = math.nan  # With several tasks, the mean of their latest.
        self.task_losses: dict[str, float] = {}
        self.calls = 0

    def attach(self, driver: StepByStep) -> None:
        """Called while the graph is built."""
        self.driver = driver
        self._global_step = tf1.train.get_global_step()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self.step = self.previous_step = int(session.run(self._global_step))
        self._has_moved = self.step != self._input_step and not self._run.in_cluster
        self._input_step = -1  # A session that recovers from a failure starts its input over.
        self.driver.start(session)

    def before_run(self, run_context: Any) -> Any:
        if self._has_moved:
            raise StartMoved
        limits = [period - self.step % period for period in self._periods]
        if self._run.max_steps is not None:
            limits.append(self._run.max_steps - self.step)
        count, feed = self.driver.plan(run_context.session, min(limits, default=2**30))
        self.next_step = self.step + count
        return tf1.train.SessionRunArgs(self.driver.fetches, feed)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self.driver.ran()
        self.calls += 1
        step, loss = run_values.results
        self.previous_step, self.step, self.loss = self.step, int(step), float(loss)
        if not math.isfinite(self.loss):
            raise _non_finite_loss(run_context.session, self.loss, self.step, self.driver.task)
        if self.driver.task:
            self.task_losses[self.driver.task] = self.loss
            self.loss = sum(self.task_losses.values()) / len(self.task_losses)
        if self.step != self.next_step and not self._run.in_cluster:  # Others step it too.
            raise ModelError(
                f"The train op took the global step from {self.previous_step} to {self.step}; "
                f"expected {self.next_step}. It must add exactly 1: pass global_step to one "
                "optimizer's minimize or apply_gradients."
            )
        if self._run.is_last(self.step) or self._run.interrupts.pending:
            run_context.request_stop()

    def passes(self, period: int | None) -> bool:
        """Whether the last call reached a multiple of `period`."""
        return bool(period and self.step // period > self.previous_step // period)


def _non_finite_loss(session: Any, loss: float, step: int, task: str | None) -> NonFiniteError:
    variables = session.graph.get_collection(tf1.GraphKeys.GLOBAL_VARIABLES)
    values = session.run({variable.name.removesuffix(":0"): variable for variable in variables})
    bad = [name for name, value in values.items() if not is_finite(np.asarray(value))]
    state = "left these variables non-finite:" if bad else "left all variables finite."
    whose = f" of the task '{task}'" if task else ""
    return non_finite(
        f"The loss{whose} is {loss} at step {step - 1}. The update to step {step} {state}", bad
    )


def non_finite(heading: str, names: Iterable[str]) -> NonFiniteError:
    names = list(names)
    lines = shorten([name + slots for name, slots in fold(names, names)])
    return NonFiniteError(
        "\n  ".join([heading, *lines])
        + "\nThat state was not saved or exported. Check the data, lower the learning rate or set "
        "create_train_op.clip_global_norm; the same command then resumes from the last checkpoint."
    )
