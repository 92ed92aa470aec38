"""The episodes of one round of collecting, as training batches."""

import types
from collections.abc import Sequence

import numpy as np

from t2r.collect.rollout.episodes import Episode
from t2r.compat import TRAIN, tf, tf1
from t2r.data.episodes.encoding import EpisodeColumns
from t2r.data.episodes.samples import Sampler, stored_key
from t2r.data.episodes.schema import STEPS
from t2r.errors import DataError
from t2r.models import AbstractT2RModel
from t2r.policies.base import Arrays
from t2r.specs import TensorSpecStruct
from t2r.specs.transform import as_specs


class Experience:
    """Builds `features` and `labels` in the default graph, cut as they would be from a store.

    Args:
        example: Steps with the keys, shapes and dtypes of the episodes to come.
    """

    def __init__(self, model: AbstractT2RModel, example: Arrays, batch_size: int) -> None:
        preprocessor = model.preprocessor
        specs = TensorSpecStruct(
            features=as_specs(preprocessor.get_in_feature_specification(TRAIN)),
            labels=as_specs(preprocessor.get_in_label_specification(TRAIN)),
        )
        sampler = _sampler(specs, example)
        self._columns = {
            column.feature.field.removeprefix(STEPS): tf1.placeholder(
                column.feature.dtype, [None, *column.shape]
            )
            for column in sampler.columns
        }
        self._lengths = tf1.placeholder(tf.int64, [None])
        self._numbers = tf1.placeholder(tf.int64, [batch_size])
        sizes = {"actions": self._lengths, "steps": self._lengths + 1}
        samples = sampler.gather(tuple(self._columns.values()), sizes, self._numbers)
        batch = TensorSpecStruct(sampler.finish(samples, decode=False))
        features, labels = (
            TensorSpecStruct(batch.get(part, {})) for part in ("features", "labels")
        )
        self.optional_features = [key for key in features if specs["features"][key].is_optional]
        self.features, self.labels = preprocessor.preprocess(features, labels, TRAIN)

    def replace(self, episodes: Sequence[Episode], seed: int) -> None:
        """Clears what was held."""
        lengths = [episode.length for episode in episodes]
        self._feed = {self._lengths: np.array(lengths)} | {
            column: np.concatenate([episode.steps[key] for episode in episodes])
            for key, column in self._columns.items()
        }
        self._rng, self._size = np.random.default_rng(seed), sum(lengths)
        self._due = np.empty(0, np.int64)

    def next_feed(self) -> dict[tf.Tensor, np.ndarray]:
        """The next batch. Each step has its turn before any comes again."""
        while len(self._due) < self._numbers.shape[0]:
            self._due = np.concatenate([self._due, self._rng.permutation(self._size)])
        numbers, self._due = np.split(self._due, [self._numbers.shape[0]])
        return self._feed | {self._numbers: numbers}


def _sampler(specs: TensorSpecStruct, example: Arrays) -> Sampler:
    source = types.SimpleNamespace(path="", schema=EpisodeColumns(example, {}).schema())
    present = TensorSpecStruct(
        (key, spec)
        for key, spec in specs.items()
        if not spec.is_optional or stored_key(source, key, spec)
    )
    try:
        return Sampler(source, present)
    except DataError as error:
        problems = [line for line in error.message.splitlines() if line.startswith(" ")]
        given = ", ".join(f"{key} {values.shape[1:]}" for key, values in example.items())
        raise DataError(
            "\n".join(["The environment's episodes do not match the model's specs.", *problems])
            + f"\nName each spec after one of: {given}."
        ) from error
