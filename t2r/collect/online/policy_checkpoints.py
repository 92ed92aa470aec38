"""The checkpoints that hold only what acting needs. None is ever pruned."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from t2r.checkpoints import folder, writing
from t2r.checkpoints.folder import Checkpoint
from t2r.checkpoints.names import AVERAGE
from t2r.checkpoints.saver import Saved
from t2r.compat import tf1
from t2r.training.evaluation.publishing import Publisher
from t2r.training.hooks.steps import Steps, non_finite
from t2r.training.run import Run

POLICY_DIR = "policy"


def policy_checkpoint(model_dir: str, step: int) -> Checkpoint | None:
    """The newest at or before `step`. Later ones are from steps that a crash has undone."""
    found = folder.run_checkpoints(os.path.join(model_dir, POLICY_DIR))
    return next((each for each in reversed(found) if each.step <= step), None)


class PolicyCheckpointHook(tf1.train.SessionRunHook):
    """Writes, evaluates and exports one at step 0, every `period` steps and at the last step.

    It runs before the training checkpoint of the same step is taken, so a resumed run has no gap.
    """

    def __init__(
        self,
        run: Run,
        steps: Steps,
        publisher: Publisher,
        period: int,
        saved: Collection[Saved],
        names: Collection[str],
    ) -> None:
        self._run, self._steps, self._publisher, self._period = run, steps, publisher, period
        self._tensors = [each for each in saved if each.name.removesuffix(AVERAGE) in names]
        self._folder = os.path.join(run.model_dir, POLICY_DIR)

    def after_create_session(self, session: Any, coord: Any) -> None:
        writing.clear_leftovers(self._folder)
        newest = policy_checkpoint(self._run.model_dir, self._steps.step)
        if newest and folder.run_checkpoints(self._run.model_dir):
            self._publisher.catch_up(newest, is_final=False)
        else:
            self._save(session)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._steps.passes(self._period) or self._run.is_last(self._steps.step):
            self._save(run_context.session)

    def _save(self, session: Any) -> None:
        step, snapshot = self._steps.step, session.run([each.tensor for each in self._tensors])
        values = [each.holding(value) for each, value in zip(self._tensors, snapshot, strict=True)]
        if bad := [name for name, _, v in values if v.dtype.kind == "f" and np.isnan(v).any()]:
            raise non_finite(f"These variables are not finite at step {step}:", bad)
        prefix = os.path.join(self._folder, f"model.ckpt-{step}")
        if folder.files_of(prefix):  # Or a crash could leave its old index with new data.
            writing.remove_checkpoint(prefix)
        writing.write_checkpoint(prefix, values)
        found = [each for each in folder.run_checkpoints(self._folder) if each.step <= step]
        folder.write_state(self._folder, found)
        self._publisher.publish(found[-1], self._run.is_last(step))
