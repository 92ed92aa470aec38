"""Arranges the arrays that a reader gives as an RLDS episode, with its keys and final step."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from t2r.data.episodes.encoding import ColumnValues, EpisodeColumns, common_length
from t2r.data.episodes.record import LAST_ACTION_IS_REAL
from t2r.data.images import EncodedFrames, encode_frames, fits_png
from t2r.data.sources.source import (
    MAX_STEPS,
    TASK,
    Content,
    IsWanted,
    Values,
    check_limit,
    store_key,
)
from t2r.errors import DataError

MAX_STEP_BYTES = 128 << 20
MAX_ARRAY_BYTES = 2 << 30
MAX_PIXEL_BYTES = 64 << 30  # Frames are compressed one by one, and never all in memory.

_NEXT = "next_"


def to_columns(content: Content, is_wanted: IsWanted, jpeg_quality: int | None) -> EpisodeColumns:
    steps, metadata = (_renamed(part, is_wanted) for part in (content.steps, content.metadata))
    length = common_length({key: values.shape[0] for key, values in steps.items()})
    _check_sizes(length, steps, metadata)
    final = _take_final_observation(steps)
    columns: dict[str, Any] = {
        key: _read(key, values, final, jpeg_quality) for key, values in steps.items()
    }
    rows = length + 1 if final else length
    if content.task is not None and is_wanted(TASK):
        columns.setdefault(TASK, [content.task] * rows)
    if "done" in columns and "is_terminal" not in columns:
        columns["is_terminal"] = (np.arange(rows) == rows - 1) & np.any(columns["done"][length - 1])
    facts: dict[str, object] = {
        key: np.asarray(values.read())[()] for key, values in metadata.items()
    }
    # A source with an `is_last` of its own already follows RLDS.
    facts.setdefault(LAST_ACTION_IS_REAL, not final and "is_last" not in columns)
    return EpisodeColumns(columns, facts)


def _renamed(named: Mapping[str, Values], is_wanted: IsWanted) -> dict[str, Values]:
    names: dict[str, str] = {}
    for name in named:
        if (other := names.setdefault(store_key(name), name)) != name:
            raise DataError(f"'{other}' and '{name}' would both become '{store_key(name)}'.")
    return {key: named[name] for key, name in names.items() if is_wanted(key)}


def _holds_frames(values: Values) -> bool:
    return fits_png(values.shape[1:], values.dtype.name)


def _bytes(values: Values) -> int:
    return math.prod(values.shape) * values.dtype.itemsize


def _check_sizes(length: int, steps: Mapping[str, Values], metadata: Mapping[str, Values]) -> None:
    check_limit("steps", length, MAX_STEPS)
    for key, values in steps.items():
        check_limit(f"bytes in one step of '{key}'", _bytes(values) // length, MAX_STEP_BYTES)
    pixels = sum(_bytes(values) for values in steps.values() if _holds_frames(values))
    check_limit("bytes of pixels", pixels, MAX_PIXEL_BYTES)
    total = sum(map(_bytes, [*steps.values(), *metadata.values()]))
    check_limit("bytes of arrays", total - pixels, MAX_ARRAY_BYTES)


def _take_final_observation(steps: dict[str, Values]) -> dict[str, Values]:
    """Removes and returns the 'next_observation' of each observation, if all of them have one."""
    keys = [key for key in steps if key.partition("/")[0] == "observation"]
    if "is_last" in steps or not all(_NEXT + key in steps for key in keys):
        return {}
    final = {key: steps[_NEXT + key] for key in keys}
    for key in [key for key in steps if key.partition("/")[0] == "next_observation"]:
        del steps[key]
    for key, values in final.items():
        if values.shape != steps[key].shape:
            raise DataError(f"'{key}' is {steps[key].shape}, but '{_NEXT}{key}' is {values.shape}.")
    return final


def _read(
    key: str, values: Values, final: Mapping[str, Values], jpeg_quality: int | None
) -> ColumnValues:
    """A key's rows. After them comes the final observation's step, if the source has one."""
    rows, last = values.read(), []
    if key in final:
        last = [np.asarray(final[key].read()[-1], values.dtype)]
    elif final and not isinstance(rows, EncodedFrames):
        is_text = values.dtype.kind in "OSU"
        last = [rows[-1] if is_text else np.zeros(values.shape[1:], values.dtype)]
    if isinstance(rows, EncodedFrames):
        return rows
    if _holds_frames(values):
        return encode_frames(itertools.chain(rows, last), jpeg_quality)
    array = np.concatenate([rows, np.array(last, values.dtype)]) if last else np.asarray(rows)
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        place = np.unravel_index(is_finite.argmin(), array.shape)
        kind = "NaN" if np.isnan(array[place]) else "an infinity"
        raise DataError(f"'{key}' has {kind} at step {place[0]}.")
    return array
