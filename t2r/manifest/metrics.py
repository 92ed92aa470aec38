"""`metrics.csv`: a row for each time that scalars were recorded. Rows are only ever added."""

import collections
import csv
import io
import itertools
import os
import time
from array import array
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from t2r import files
from t2r.errors import DataError

METRICS_FILE = "metrics.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
_ROWS_AT_ONCE = 512  # Converting a column of a batch at once is quicker than cell by cell.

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


def read_columns(folder: str) -> dict[str, Column]:
    """The numbers in a folder's `metrics.csv`, by column. A column with none is left out."""
    rows = _read_table(os.path.join(folder, METRICS_FILE))
    names = [name.removeprefix("'") for name in next(rows, [])]
    columns = [(array("q"), array("d")) for _ in names]
    first = 0
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        transposed = itertools.zip_longest(*batch, fillvalue="")
        for cells, (numbers, values) in zip(transposed, columns, strict=False):
            try:
                filled = list(map(float, filter(None, cells)))
            except ValueError:  # Someone has typed in the file.
                cells = tuple(cell if _is_number(cell) else "" for cell in cells)
                filled = list(map(float, filter(None, cells)))
            values.fromlist(filled)
            numbers.fromlist(list(itertools.compress(itertools.count(first), cells)))
        first += len(batch)
    return {
        name: (np.array(numbers), np.array(values))
        for name, (numbers, values) in zip(names, columns, strict=True)
        if values
    }


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def read_metrics(folder: str) -> list[dict[str, float]]:
    """The numbers in a folder's `metrics.csv`, by row."""
    rows: dict[int, dict[str, float]] = collections.defaultdict(dict)
    for name, (numbers, values) in read_columns(folder).items():
        for number, value in zip(numbers.tolist(), values.tolist(), strict=True):
            rows[number][name] = value
    return [rows[number] for number in sorted(rows)]


class MetricsWriter:
    """Appends rows to a folder's `metrics.csv`, and rewrites it when it needs a new column."""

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
