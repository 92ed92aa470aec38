"""The checkpoints that hold only what acting needs. None is ever pruned."""

from collections.abc import Sequence

from t2r.checkpoints import folder, writing
from t2r.checkpoints.folder import Checkpoint
from t2r.checkpoints.saver import Saved
from t2r.compat.types import Coordinator, Hook, RunContext, RunValues, Session
from t2r.manifest.run import RunDirectory
from t2r.training.hooks.snapshots import Snapshots
from t2r.training.hooks.steps import StepHook
from t2r.training.program import Publish
from t2r.training.run import Run


def policy_checkpoint(directory: RunDirectory, step: int) -> Checkpoint | None:
    """The newest at or before `step`. Later ones are from steps that a crash has undone."""
    found = folder.run_checkpoints(directory.policies.model_dir)
    return next((each for each in reversed(found) if each.step <= step), None)


class PolicyCheckpointHook(Hook):
    """Writes, evaluates and exports one at the first step, every `period` steps and at the last.

    It runs before the training checkpoint of the same step is taken, so a resumed run has no gap.
    """

    def __init__(
        self, run: Run, steps: StepHook, publish: Publish, period: int, tensors: Sequence[Saved]
    ) -> None:
        self._run, self._steps, self._publish, self._period = run, steps, publish, period
        self._tensors, self._policies = tensors, run.directory.policies

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        self._snapshots = Snapshots(self._tensors, session)
        writing.clear_leftovers(self._policies.model_dir)
        is_resuming = folder.run_checkpoints(self._run.model_dir)
        if not is_resuming or not policy_checkpoint(self._run.directory, self._steps.step):
            self._save(self._steps.step)

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        if self._steps.passes(self._period) or self._run.is_last(self._steps.step):
            self._save(self._steps.step)

    def _save(self, step: int) -> None:
        prefix, parent = self._policies.checkpoint_prefix(step), self._policies.model_dir
        if folder.files_of(prefix):  # Or a crash could leave its old index with new data.
            writing.remove_checkpoint(prefix)
        self._snapshots.write(prefix, step, self._snapshots.take(step))
        found = [each for each in folder.run_checkpoints(parent) if each.step <= step]
        folder.write_state(parent, found)
        self._publish(found[-1], self._run.is_last(step))
