"""Writes small run directories, and reads a report back as a browser would."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
from bs4 import BeautifulSoup

from t2r.files import write_keeping_old
from t2r.manifest.run import RunDirectory, Start
from t2r.report import write_report


def make_run(folder, starts=(), **tables):
    """`starts` are (step, time, config); `tables` hold the CSV of `train` or of an evaluation."""
    folder.mkdir(parents=True, exist_ok=True)
    for step, time, config in starts:
        RunDirectory(str(folder)).add_start(Start(step, time, [], []))
        write_keeping_old(str(folder / f"config-{step}.gin"), config)
    for source, text in tables.items():
        parent = folder if source == "train" else folder / source
        parent.mkdir(exist_ok=True)
        (parent / "metrics.csv").write_text(text)
    return folder


def parse(path):
    with open(path, encoding="utf-8") as file:
        return BeautifulSoup(file, "html.parser")


def report(*folders):
    return parse(write_report(folders, folders[0].parent / "report.html").path)


def text(element):
    return " ".join(element.get_text().split())


def texts(page, selector):
    return [text(each) for each in page.select(selector)]


def rows(page, table):
    return [texts(row, "th, td") for row in page.select(f"{table} tbody tr")]


def content(element):
    return base64.b64decode(element["src"].partition(";base64,")[2])


class Chart:
    """Turns the SVG's coordinates back into steps and values, by its labelled ticks."""

    def __init__(self, page, title):
        (figure,) = [
            each
            for each in page.select("#curves figure")
            if " ".join(texts(each, "figcaption b, .source")).strip() == title
        ]
        self.legend = texts(figure, ".legend li")
        self.is_log = "log scale" in text(figure.figcaption)
        self._groups = ElementTree.fromstring(content(figure.img)).findall(".//{*}g[@id]")

    def _named(self, pattern):
        return [group for group in self._groups if re.fullmatch(pattern, group.get("id"))]

    def _ticks(self, axis):
        for tick in self._named(rf"{axis}tick_\d+"):
            label = tick.find(".//{*}text").text
            for unit, power in (("k", "e3"), ("M", "e6"), ("%", "e-2")):
                label = label.replace(unit, power)
            # A step's tick is a mark, and a value's is a grid line.
            place = tick.find(".//{*}use").get("x") if axis == "x" else _path(tick)[0][1]
            yield float(place), float(label)

    def _convert(self, axis, places):
        ticks, labels = np.array(list(self._ticks(axis))).T
        if axis == "y" and self.is_log:
            return np.exp(np.polyval(np.polyfit(ticks, np.log(labels), 1), places))
        return np.polyval(np.polyfit(ticks, labels, 1), places)

    def points(self, name):
        """(step, value) for each corner of the curves or bands of that name."""
        xs, ys = np.concatenate([_path(group) for group in self._named(name)]).T
        return np.stack([self._convert("x", xs), self._convert("y", ys)], 1)

    def restarts(self):
        xs = [x for group in self._named("restarts") for x, _ in _path(group)]
        return sorted({round(step) for step in self._convert("x", xs)})

    def marks(self, name):
        """The steps at which that curve has a dot or a cross."""
        uses = [use for group in self._named(name) for use in group.findall(".//{*}use")]
        return [round(step) for step in self._convert("x", [float(u.get("x")) for u in uses])]


def _path(group):
    numbers = re.findall(r"-?[\d.]+", group.find(".//{*}path").get("d"))
    corners = np.array(numbers, float).reshape(-1, 2)
    if group.get("id").endswith("-range"):  # A band is defined once, and then moved into place.
        for use in group.findall(".//{*}use"):
            corners += [float(use.get("x")), float(use.get("y"))]
    return corners
