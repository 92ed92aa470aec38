"""Which series share a chart, in which colours, and in what order the charts come."""

import dataclasses
from collections.abc import Sequence

from t2r.report.run import ShownRun
from t2r.report.series import TRAIN, Series

_COLOURS = ("#2563c9", "#e0700f", "#14936b", "#c9366b", "#7d55c7", "#8a6d1d", "#1b9db8", "#55606e")
_DASHES = ("solid", "dashed", "dotted")  # Names that matplotlib and CSS share.
_MOST_CHARTS = 60


@dataclasses.dataclass(frozen=True)
class Pen:
    colour: str
    dash: str


def pen(number: int) -> Pen:
    turn, colour = divmod(number, len(_COLOURS))
    return Pen(_COLOURS[colour], _DASHES[turn % len(_DASHES)])


@dataclasses.dataclass(frozen=True)
class Line:
    label: str
    pen: Pen
    series: Series


@dataclasses.dataclass
class Chart:
    metric: str
    source: str  # Empty if each line is another.
    lines: list[Line] = dataclasses.field(default_factory=list)
    restarts: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # By colour.

    @property
    def is_success(self) -> bool:
        return self.metric.rpartition("/")[2] == "success_rate"


def arrange(runs: Sequence[ShownRun], notes: list[str]) -> list[Chart]:
    charts = _of_one(runs[0]) if len(runs) == 1 else _of_several(runs)
    charts.sort(key=_rank)
    if rest := [f"{each.metric} {each.source}".strip() for each in charts[_MOST_CHARTS:]]:
        notes.append(
            f"The first {_MOST_CHARTS} charts are drawn. TensorBoard shows the other {len(rest)}: "
            f"{', '.join(rest)}."
        )
    return charts[:_MOST_CHARTS]


def _of_one(run: ShownRun) -> list[Chart]:
    """A chart for each metric, with a line for training and for each evaluation."""
    trained = {each.metric for each in run.series if each.source == TRAIN}
    restarts = {_COLOURS[-1]: [start.step for start in run.starts[1:]]}
    charts: dict[str, Chart] = {}
    for each in run.series:
        # A task's loss is `TASK/loss` in training, and `loss` in `eval_TASK`.
        of_task = f"{each.source.removeprefix('eval_')}/{each.metric}"
        metric = of_task if each.source != TRAIN and of_task in trained else each.metric
        chart = charts.setdefault(metric, Chart(metric, "", restarts=restarts))
        number = len(chart.lines) + (0 if metric in trained else 1)  # Pen 0 is for training.
        chart.lines.append(Line(each.source, pen(number), each))
    return list(charts.values())


def _of_several(runs: Sequence[ShownRun]) -> list[Chart]:
    """A chart for each metric of each source, with a line for each run."""
    charts: dict[tuple[str, str], Chart] = {}
    for number, run in enumerate(runs):
        for each in run.series:
            chart = charts.setdefault((each.metric, each.source), Chart(each.metric, each.source))
            chart.lines.append(Line(run.name, pen(number), each))
            restarts = chart.restarts.setdefault(pen(number).colour, [])
            restarts += [start.step for start in run.starts[1:]]
    return list(charts.values())


def _rank(chart: Chart) -> tuple[bool, ...]:
    """Success, then losses, then what was evaluated; speed comes last."""
    return (
        not chart.is_success,
        chart.metric != "loss",
        not chart.metric.endswith("/loss"),
        all(line.series.source == TRAIN for line in chart.lines) and chart.metric != "loss",
        chart.metric == "global_step/sec",
    )
