"""Counts, specs and statistics of an episode store, or of plain TFRecords."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from t2r import files
from t2r.data.episodes.store import EpisodeStore, find_store
from t2r.data.records import inference, tfrecord
from t2r.data.records.examples import read_examples
from t2r.errors import ConfigError, DataError
from t2r.manifest.spec import sizes_of
from t2r.numerics import NumpyRunningStatistics
from t2r.specs import ExtendedTensorSpec

_FRAMES_PER_EPISODE = 16
_MOST_COLUMNS = 4096
_FLAGS = ("is_first", "is_last", "is_terminal")

T = TypeVar("T")


class FeatureSummary:
    """The statistics of one key, for each of its elements.

    An image has them for each channel instead. A very large or varying value has one set in all.
    """

    def __init__(self, spec: ExtendedTensorSpec) -> None:
        self.spec = spec
        self.example: bytes | None = None
        columns = sizes_of(spec.shape[-1:] if spec.data_format else spec.shape)
        is_pooled = None in columns or math.prod(columns) > _MOST_COLUMNS
        self.statistics = NumpyRunningStatistics(() if is_pooled else columns)

    def add(self, values: np.ndarray) -> None:
        if values.dtype != object:
            with np.errstate(invalid="ignore", over="ignore"):
                self.statistics.push(values)
        elif not self.example:
            self.example = next(filter(None, values.flat), None)

    def problems(self) -> Iterator[str]:
        statistics = self.statistics
        is_broken = ~np.isfinite(statistics.mean)
        is_constant = (statistics.minimum == statistics.maximum) & ~is_broken
        for problem, where in (("NaN or infinite", is_broken), ("constant", is_constant)):
            if statistics.count and where.any():
                places = np.flatnonzero(where).tolist()
                listed = ", ".join(map(str, places[:24])) + (", ..." if len(places) > 24 else "")
                yield problem + ("" if where.all() else f" in columns {listed}")

    def to_json(self) -> dict[str, Any]:
        statistics = self.statistics
        values = {
            "mean": statistics.mean,
            "std": np.sqrt(statistics.variance),
            "min": statistics.minimum,
            "max": statistics.maximum,
        }
        return {"shape": self.spec.shape.as_list(), "dtype": self.spec.dtype.name} | {
            name: _finite_or_none(value) if statistics.count else None
            for name, value in values.items()
        }


@dataclasses.dataclass(frozen=True)
class Summary:
    """What a store's split or some records hold. `episodes` is None for plain `tf.Example`s."""

    episodes: int | None
    steps: int
    features: dict[str, FeatureSummary]
    metadata: dict[str, FeatureSummary] = dataclasses.field(default_factory=dict)
    splits: dict[str, int] = dataclasses.field(default_factory=dict)
    unreadable: tuple[str, ...] = ()

    @property
    def warnings(self) -> list[str]:
        return [f"'{key}' is of a kind that t2r cannot decode." for key in self.unreadable] + [
            f"'{key}' is {problem}."
            for key, feature in self.features.items()
            if key not in _FLAGS
            for problem in feature.problems()
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "steps": self.steps,
            "features": {key: feature.to_json() for key, feature in self.features.items()},
            "metadata": {key: feature.to_json() for key, feature in self.metadata.items()},
            "splits": self.splits,
            "warnings": self.warnings,
        }


def summarize(path: str, split: str | None = None) -> Summary:
    """Reads a store, or else the record files that `path` stands for."""
    if find_store(files.normalize(path)):
        return _of_store(EpisodeStore(path), split or "train")
    if split not in (None, "train"):
        raise ConfigError(f"{path} is not an episode store, so it has no split '{split}'.")
    try:
        return _of_records(tfrecord.find_files(path))
    except DataError as error:
        if not files.exists(files.normalize(path)):
            raise
        raise DataError(
            f"{error.message}\nIf it is LeRobot, HDF5 or .npz data, run `t2r data import` first."
        ) from error


def _of_store(store: EpisodeStore, split: str) -> Summary:
    schema = store.schema
    features = {key: FeatureSummary(feature.spec(key)) for key, feature in schema.steps.items()}
    metadata = {key: FeatureSummary(feature.spec(key)) for key, feature in schema.metadata.items()}
    splits = {name: sum(s.num_episodes for s in shards) for name, shards in store.splits.items()}
    steps = 0
    for record in _progress(store.records(split), splits.get(split)):
        steps += record.length
        for key, feature in schema.steps.items():
            if feature.is_image:
                for frame in record.frames(feature, record.length // _FRAMES_PER_EPISODE + 1):
                    features[key].add(frame)
            else:
                features[key].add(
                    record.items(feature) if None in feature.shape else record.steps(key)
                )
        for key, feature in schema.metadata.items():
            metadata[key].add(record.items(feature))
    return Summary(splits[split], steps, features, metadata, splits, schema.unreadable)


def _of_records(paths: list[str]) -> Summary:
    """Reads them twice: a shape is known only once every record has been seen."""
    specs = inference.infer_specs(_progress(read_examples(*paths)))
    features = {key: FeatureSummary(spec) for key, spec in specs.items()}
    records = steps = 0
    for example in _progress(read_examples(*paths)):
        records += 1
        steps += max(map(len, example.sequences.values()), default=1)
        for key, entries in example.entries():
            for entry in entries:
                features[key].add(inference.decode(entry, specs[key]))
    if not records:
        raise DataError(f"There is no record in {', '.join(paths)}.")
    has_episodes = any(spec.is_sequence for spec in specs.values())
    return Summary(records if has_episodes else None, steps, features)


def _progress(items: Iterable[T], total: int | None = None) -> Iterable[T]:
    return tqdm(items, "Reading", total, unit="record", delay=1, leave=False, disable=None)


def _finite_or_none(values: np.ndarray) -> object:
    """JSON has no NaN."""
    plain = np.array(values, object)
    plain[~np.isfinite(values)] = None
    return plain.tolist()
