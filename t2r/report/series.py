"""A metric against the step, and which of its rows still count after a roll-back."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from t2r.errors import DataError
from t2r.manifest.metrics import METRICS_FILE, read_columns
from t2r.manifest.run import Start

TRAIN = "train"
_NOT_METRICS = ("step", "wall_time", "checkpoint_id")


@dataclasses.dataclass(frozen=True)
class Series:
    """One metric of training or of an evaluation, in the order in which it was written."""

    source: str  # TRAIN, or an evaluation's folder.
    metric: str
    steps: np.ndarray
    times: np.ndarray
    values: np.ndarray
    counts: np.ndarray  # False where a roll-back undid the step, or a later row repeats it.

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps that count, in order, and their values."""
        steps, values = self.steps[self.counts], self.values[self.counts]
        order = np.argsort(steps, kind="stable")
        return steps[order], values[order]

    def undone(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The other steps and their values, in unbroken stretches."""
        rows = np.flatnonzero(~self.counts)
        breaks = np.flatnonzero((np.diff(rows) > 1) | (np.diff(self.steps[rows]) <= 0)) + 1
        return [(self.steps[r], self.values[r]) for r in np.split(rows, breaks) if len(r)]

    def at(self, step: int | None) -> float | None:
        """The value that counts at `step`, or at the last step if that is None."""
        steps, values = self.kept()
        found = values if step is None else values[steps == step]
        return float(found[-1]) if len(found) else None


def make_series(
    source: str, metric: str, rows: Sequence[np.ndarray], starts: Sequence[Start]
) -> Series:
    """`rows` are the steps, the times and the values."""
    steps, times, values = rows
    counts = np.zeros(len(steps), bool)
    counts[len(steps) - 1 - np.unique(steps[::-1], return_index=True)[1]] = True
    starts = sorted(starts, key=lambda start: start.time)
    # The lowest step that training went back to, from each start on.
    floors = np.minimum.accumulate([np.inf, *(start.step for start in starts[::-1])])[::-1]
    counts &= steps <= floors[np.searchsorted([start.time for start in starts], times, "right")]
    return Series(source, metric, steps, times, values, counts)


def from_csv(folder: str, source: str, starts: Sequence[Start]) -> list[Series]:
    columns = read_columns(folder)
    if columns and "step" not in columns:
        raise DataError(
            f"{os.path.join(folder, METRICS_FILE)} has no column 'step', so t2r did not write it "
            "and it is left out. Move it away, and the events are shown instead."
        )
    length = max((rows[-1] + 1 for rows, _ in columns.values()), default=0)
    steps, times = np.full((2, length), np.nan)
    for name, array in (("step", steps), ("wall_time", times)):
        if name in columns:
            array[columns[name][0]] = columns[name][1]
    found = []
    for metric, (rows, values) in columns.items():
        has_step = np.isfinite(steps[rows])
        if metric not in _NOT_METRICS and has_step.any():
            rows, values = rows[has_step], values[has_step]
            found.append(make_series(source, metric, (steps[rows], times[rows], values), starts))
    return found
