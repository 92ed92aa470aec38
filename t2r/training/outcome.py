"""What a finished call reports."""

import dataclasses
from collections.abc import Mapping

from t2r.checkpoints.folder import Checkpoint
from t2r.training.run import Run


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Where a run stands.

    Attributes:
        model_dir: The run directory.
        step: The step of `checkpoint`.
        checkpoint: The prefix of the newest checkpoint, or of the one that was evaluated.
        metrics: That checkpoint's scores, if it has been evaluated.
        exports: The newest version in each folder of `export/`, by the folder's name.
    """

    model_dir: str
    step: int
    checkpoint: str
    metrics: dict[str, float]
    exports: dict[str, str]


def outcome_of(run: Run, checkpoint: Checkpoint, metrics: Mapping[str, float]) -> Outcome:
    exports = run.directory.newest_exports()
    return Outcome(run.model_dir, checkpoint.step, checkpoint.prefix, dict(metrics), exports)
