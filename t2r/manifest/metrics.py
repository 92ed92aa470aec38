"""`metrics.csv`: a row for each time that scalars were recorded. Rows are only ever added."""

import csv
import io
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from t2r import files
from t2r.errors import DataError

METRICS_FILE = "metrics.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
_ROWS_AT_ONCE = 512

# The numbers of the rows that have a value, and those values. An empty cell is not a NaN.
Column = tuple[np.ndarray, np.ndarray]


def _as_text(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name


def _format(rows: Sequence[Sequence[str]]) -> bytes:
    text = io.StringIO()
    # Python 3.11 leaves a carriage return unquoted, and the rest of that name would start a row.
    has_return = any("\r" in cell for cell in rows[0])
    csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    ).writerow(rows[0])
    csv.writer(text, lineterminator="\n").writerows(rows[1:])
    return text.getvalue().encode()


def _read_table(path: str) -> Iterator[list[str]]:
    """The header and the rows, less a last line that a crash cut short."""
    if not files.exists(path):
        return
    content = files.read_bytes(path)
    whole_lines = io.BytesIO(content[: content.rfind(b"\n") + 1])
    del content
    reader = csv.reader(io.TextIOWrapper(whole_lines, "utf-8-sig", "replace", newline=""))
    try:
        yield from filter(None, reader)
    except csv.Error as error:
        raise DataError(
            f"Line {reader.line_num} of {path} is damaged ({error}). Delete that line."
        ) from error


def _names_and_rows(folder: str) -> tuple[list[str], Iterator[list[str]]]:
    rows = _read_table(os.path.join(folder, METRICS_FILE))
    return [name.removeprefix("'") for name in next(rows, [])], rows


def read_metrics(folder: str) -> list[dict[str, float]]:
    names, rows = _names_and_rows(folder)
    return [
        {
            name: value
            for name, cell in zip(names, row, strict=False)
            if (value := _number(cell)) is not None
        }
        for row in rows
    ]


def read_columns(folder: str) -> dict[str, Column]:
    """The same as arrays, for a table too long for a dict a row. Empty columns are left out."""
    names, rows = _names_and_rows(folder)
    parts: dict[str, list[Column]] = {name: [] for name in names}
    first = 0
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        for name, cells in zip(names, itertools.zip_longest(*batch, fillvalue=""), strict=False):
            filled, values = _numbers(cells)
            if len(values):
                parts[name].append((first + filled, values))
        first += len(batch)
    return {
        name: (np.concatenate([rows for rows, _ in part]), np.concatenate([v for _, v in part]))
        for name, part in parts.items()
        if part
    }


def _numbers(cells: Sequence[str]) -> Column:
    try:
        values = np.fromiter(map(float, filter(None, cells)), float)
    except ValueError:
        return _numbers(["" if _number(cell) is None else cell for cell in cells])
    if len(values) == len(cells):
        return np.arange(len(cells)), values
    return np.flatnonzero(np.array(cells, object)), values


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
            header, *rows = list(_read_table(self._path)) or [[]]
            self._columns = list(dict.fromkeys([*header, *cells]))
            padded = [row + [""] * (len(self._columns) - len(row)) for row in rows]
            files.write_atomically(self._path, _format([self._columns, *padded]))
        with files.writing_to(self._folder), files.open_binary(self._path, "ab") as file:
            file.write(_format([[cells.get(name, "") for name in self._columns]]))
