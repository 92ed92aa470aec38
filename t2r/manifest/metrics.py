"""`metrics.csv`: a row for each time that scalars were recorded. Rows are only ever added."""

import csv
import io
import os
import time
from collections.abc import Iterable, Mapping

from t2r import files

METRICS_FILE = "metrics.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def _as_text(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def _format(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _read_table(path: str) -> list[list[str]]:
    """The header and the rows, less a last line that a crash cut short."""
    if not files.exists(path):
        return []
    text = files.read_bytes(path).decode("utf-8-sig", errors="replace")
    return [row for row in csv.reader(io.StringIO(text[: text.rfind("\n") + 1])) if row]


def read_metrics(folder: str) -> list[dict[str, float]]:
    header, *rows = _read_table(os.path.join(folder, METRICS_FILE)) or [[]]
    names = [name.removeprefix("'") for name in header]
    return [
        {
            name: value
            for name, cell in zip(names, row, strict=False)
            if (value := _number(cell)) is not None
        }
        for row in rows
    ]


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


class MetricsWriter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._path = os.path.join(folder, METRICS_FILE)
        self._columns: list[str] = []

    def write(self, step: int, values: Mapping[str, float]) -> None:
        cells = {_as_text(name): repr(value) for name, value in values.items()}
        cells = (
            {"step": "", "wall_time": ""}
            | cells
            | {"step": str(step), "wall_time": repr(time.time())}
        )
        if not cells.keys() <= set(self._columns):
            header, *rows = _read_table(self._path) or [[]]
            self._columns = list(dict.fromkeys([*header, *cells]))
            padded = [row + [""] * (len(self._columns) - len(row)) for row in rows]
            files.write_atomically(self._path, _format([self._columns, *padded]))
        with files.writing_to(self._folder), files.open_binary(self._path, "ab") as file:
            file.write(_format([[cells.get(name, "") for name in self._columns]]))
