"""The few evaluation metrics that sum a run up, for the page's tables."""

import dataclasses
from collections.abc import Sequence

from t2r.report.run import Run
from t2r.report.saved import Saved
from t2r.report.series import TRAIN


@dataclasses.dataclass(frozen=True)
class Score:
    value: float
    evaluations: int  # How many it is the mean of.


def best_metric(run: Run) -> str | None:
    """What the config says that `export/best` follows."""
    settings = run.config.settings if run.config else {}
    value = settings.get("create_default_exporters.metric", "")
    value = settings.get(value.removeprefix("%"), value)
    return value[1:-1] if value.startswith(("'", '"')) else None


def headline_metrics(runs: Sequence[Run]) -> list[str]:
    recorded = {each.metric for run in runs for each in run.series if each.source != TRAIN}
    wanted = ["success_rate", *filter(None, map(best_metric, runs)), "mean_return", "loss"]
    return [metric for metric in dict.fromkeys(wanted) if metric in recorded]


def score(run: Run, metric: str, step: int | None = None) -> Score | None:
    """At `step`, or else the last of each evaluation."""
    found = [s.at(step) for s in run.series if s.source != TRAIN and s.metric == metric]
    values = [value for value in found if value is not None]
    return Score(sum(values) / len(values), len(values)) if values else None


def train_loss(run: Run) -> float | None:
    return next((s.at(None) for s in run.series if (s.source, s.metric) == (TRAIN, "loss")), None)


def of_saved(run: Run, metric: str, saved: Saved) -> Score | None:
    """An export knows its own, which a roll-back does not change."""
    if metric in saved.metrics:
        return Score(saved.metrics[metric], 1)
    return None if saved.step is None or saved.weights else score(run, metric, saved.step)
