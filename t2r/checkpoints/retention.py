"""Which checkpoints to keep. One stays while any rule wants it, and the newest always does.

A rule decides from the checkpoints that are there, so it holds across restarts.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import gin

from t2r.checkpoints.folder import Checkpoint
from t2r.errors import ConfigError, did_you_mean, require_positive


@runtime_checkable
class KeepRule(Protocol):
    def keep(self, checkpoints: Sequence[Checkpoint], run_started: float) -> Iterable[Checkpoint]:
        """Returns those of `checkpoints` to keep. They are given oldest first."""


@gin.configurable(module="t2r.checkpoints")
class KeepLast:
    """A rule that keeps the newest checkpoints.

    Args:
        count: How many checkpoints to keep.
    """

    def __init__(self, count: int = 5) -> None:
        self._count = int(require_positive(count, "KeepLast.count"))

    def keep(self, checkpoints: Sequence[Checkpoint], run_started: float) -> Iterable[Checkpoint]:
        return checkpoints[-self._count :]


@gin.configurable(module="t2r.checkpoints")
class KeepEvery:
    """A rule that keeps checkpoints at a regular interval. Set either `steps` or `hours`.

    Args:
        steps: Keeps the first checkpoint at or after each multiple of this many steps.
        hours: Keeps the first checkpoint after each multiple of this many hours since the run
            first started.
    """

    def __init__(self, steps: int | None = None, hours: float | None = None) -> None:
        if (steps is None) == (hours is None):
            raise ConfigError("KeepEvery needs either steps or hours, and not both.")
        self._by_step = steps is not None
        self._period = require_positive(steps or (hours or 0) * 3600, "KeepEvery's steps or hours")

    def keep(self, checkpoints: Sequence[Checkpoint], run_started: float) -> Iterable[Checkpoint]:
        reached = 0.0
        for checkpoint in checkpoints:
            elapsed = checkpoint.step if self._by_step else checkpoint.time - run_started
            if elapsed // self._period > reached:
                reached = elapsed // self._period
                yield checkpoint


@gin.configurable(module="t2r.checkpoints")
class KeepBest:
    """A rule that keeps the checkpoints that evaluated best, and those not yet evaluated.

    Args:
        count: How many of the best checkpoints to keep.
        metric: The evaluation metric that ranks them. The lower loss settles a tie.
        higher_is_better: Whether a higher value of the metric is better, as for a success rate.
    """

    def __init__(
        self, count: int = 1, metric: str = "loss", higher_is_better: bool = False
    ) -> None:
        self._count = int(require_positive(count, "KeepBest.count"))
        self._metric = metric
        self._higher_is_better = higher_is_better

    def keep(self, checkpoints: Sequence[Checkpoint], run_started: float) -> Iterable[Checkpoint]:
        evaluated = [(each, each.metrics) for each in checkpoints if each.metrics is not None]
        if evaluated:
            require_metric(self._metric, evaluated[-1][1], "KeepBest.metric")
        scores = [(rank(m, self._metric, self._higher_is_better), each) for each, m in evaluated]
        best = sorted(pair for pair in scores if math.isfinite(pair[0][0]))[: self._count]
        last_evaluated = evaluated[-1][0].step if evaluated else 0
        return [each for _, each in best] + [c for c in checkpoints if c.step > last_evaluated]


def rank(metrics: Mapping[str, float], metric: str, higher_is_better: bool) -> tuple[float, float]:
    """A key that sorts the best first. The loss settles a tie, as between two perfect scores."""
    value, loss = metrics.get(metric, math.nan), metrics.get("loss", math.nan)
    if not math.isfinite(value):
        return math.inf, math.inf
    return -value if higher_is_better else value, loss if math.isfinite(loss) else math.inf


def require_metric(metric: str, metrics: Iterable[str], setting: str) -> None:
    if metric not in metrics:
        raise ConfigError(
            f"{setting} is '{metric}', but evaluation gives {sorted(metrics)}."
            + did_you_mean(metric, metrics)
        )


def to_remove(
    checkpoints: Sequence[Checkpoint], rules: Iterable[KeepRule], run_started: float
) -> list[Checkpoint]:
    kept = {each for rule in rules for each in rule.keep(checkpoints, run_started)}
    return [each for each in checkpoints[:-1] if each not in kept]
