"""Draws a chart as SVG.

Titles and legends are the page's job, so no text of a user's meets matplotlib's markup.
"""

import dataclasses
import io
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from t2r.report.charts import Chart, Pen

_SLICES = 250  # About one for each pixel and a half.
_MOST_DOTS = 40
_LARGEST = 1e100  # Beyond it, matplotlib's margins and ticks can overflow.
_INK, _RULE = "#5b6472", "#e6e9ee"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "t2r",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "path.simplify": False,
    "axes.edgecolor": "#c3c9d2",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": _RULE,
    "xtick.color": "#c3c9d2",
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
    "ytick.left": False,
}


@dataclasses.dataclass(frozen=True)
class Picture:
    svg: bytes
    is_log: bool


def is_drawable(values: np.ndarray) -> np.ndarray:
    return np.abs(values) <= _LARGEST


def draw(chart: Chart, last_step: int) -> Picture:
    values = np.concatenate([line.series.values for line in chart.lines])
    values = values[is_drawable(values)]
    is_share = chart.is_success and bool(((values >= 0) & (values <= 1)).all())
    is_log = not is_share and len(values) > 0 and bool(0 < values.min() < values.max() / 30)
    end = max(last_step, 1, *(line.series.steps.max() for line in chart.lines))
    with matplotlib.style.context(["default", _STYLE]):  # Whatever the user's matplotlibrc says.
        figure = Figure(figsize=(3.9, 2.3))
        axes = figure.add_axes((0.135, 0.1, 0.835, 0.86))
        axes.set_yscale("log" if is_log else "linear")
        for number, line in enumerate(chart.lines):
            for stretch in line.series.undone():
                _curve(axes, *stretch, line.pen, 0.3, f"undone-{number}")
            _curve(axes, *line.series.kept(), line.pen, 1, f"line-{number}")
        for colour, steps in chart.restarts.items():
            for step in set(steps):
                axes.axvline(step, color=colour, lw=0.8, ls=(0, (3, 3)), gid=f"restart-{step}")
        _label(axes, end, is_share, is_log, has_values=len(values) > 0)
        svg = io.BytesIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, metadata=metadata)
    return Picture(svg.getvalue(), is_log)


def _curve(
    axes: Any, steps: np.ndarray, values: np.ndarray, pen: Pen, alpha: float, name: str
) -> None:
    if not len(steps):
        return
    drawable = is_drawable(values)
    values = np.where(drawable, values, np.nan)
    style = {"color": pen.colour, "alpha": alpha}
    if not drawable.all():
        bad = steps[~drawable][_slice_starts(steps[~drawable])]
        top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(bad, np.ones(len(bad)), "x", ms=4, gid=f"{name}-nan", **top, **style)
    if len(steps) > 2 * _SLICES:
        steps, low, values, high = _condense(steps, values)
        # The band's edge keeps a spike visible that is narrower than a pixel.
        fill = {"facecolor": (pen.colour, 0.16 * alpha), "edgecolor": (pen.colour, 0.4 * alpha)}
        axes.fill_between(steps, low, high, lw=0.6, gid=f"{name}-range", **fill)
    # A value with a gap on either side would be a line of no length.
    present = np.pad(~np.isnan(values), 1)
    is_sparse = len(steps) <= _MOST_DOTS
    dots = present[1:-1] & (is_sparse | ~(present[:-2] | present[2:]))
    style |= {"marker": "o", "ms": 2.8, "markevery": dots, "zorder": 3 if is_sparse else 2}
    axes.plot(steps, values, ls=pen.dash, lw=1.4 if is_sparse else 1, gid=name, **style)


def _slice_starts(steps: np.ndarray) -> np.ndarray:
    """Where each of the equal stretches of `steps` that has a row begins."""
    edges = np.linspace(steps[0], steps[-1], _SLICES, endpoint=False)
    return np.unique(np.searchsorted(steps, edges))


def _condense(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The middle step and the least, mean and greatest value of each slice."""
    first = _slice_starts(steps)
    last = np.append(first[1:], len(steps)) - 1
    counts = np.add.reduceat(~np.isnan(values), first, dtype=int)
    means = np.add.reduceat(np.nan_to_num(values), first) / np.where(counts, counts, np.nan)
    low, high = np.fmin.reduceat(values, first), np.fmax.reduceat(values, first)
    return (steps[first] + steps[last]) / 2, low, means, high


def _label(axes: Any, end: float, is_share: bool, is_log: bool, has_values: bool) -> None:
    axes.set_xlim(-0.015 * end, 1.015 * end)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    if is_share:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    elif has_values:
        locator = ticker.LogLocator(numticks=7) if is_log else ticker.MaxNLocator(5)
        axes.yaxis.set_major_locator(locator)
        axes.yaxis.set_major_formatter(lambda value, _: _tick(value, axes.get_ylim()))
    else:
        axes.set_yticks([])


def _tick(value: float, limits: tuple[float, float]) -> str:
    is_narrow = limits[1] - limits[0] < 1e-3 * abs(limits[1])
    text = f"{value:.7g}" if is_narrow else f"{value:.5g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
