"""The input generator for episode stores."""

import fractions
import functools
import os
from collections.abc import Iterator, Sequence

import gin
import numpy as np

from t2r.compat import TRAIN, tf
from t2r.data import order
from t2r.data.episodes.index import EpisodeIndex
from t2r.data.episodes.samples import Sampler, stored_key
from t2r.data.episodes.store import EpisodeStore
from t2r.data.episodes.stream import SampleStream
from t2r.data.generator import AbstractInputGenerator, Params, Request, features_and_labels
from t2r.errors import ConfigError, DataError
from t2r.files import PathLike
from t2r.log import logger
from t2r.numerics.seeds import derive_seed
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct


@gin.configurable(module="t2r.data")
class EpisodeInputGenerator(AbstractInputGenerator):
    """Reads steps, observation histories and action chunks from episode stores.

    Each spec reads the step key that its `name` (by default its key) gives, such as
    'observation/state'. A spec with one more leading dimension than is stored reads a window of
    steps: past steps for a feature, coming steps for a label. A spec named 'KEY_mask' says which
    steps of KEY's window are real and which are padding.

    Args:
        path: The folder of a store, or a list of stores to mix.
        batch_size: The number of samples in a batch. None takes
            `AbstractInputGenerator.batch_size`, which is 32 by default.
        weights: Each store's relative share of the training samples. By default they are equal.
        split: The split to read. By default training reads 'train', and evaluation reads the
            store's validation split if it has one.
        validation_fraction: The share of the episodes to keep out of training and evaluate on. It
            is ignored when evaluation reads the store's own validation split.
        only_successful: Whether to leave out the episodes that failed.
        success_key: The metadata or step key that is above 0 in a successful episode.
        cache_mb: Training data that decodes to at most this many MiB is decoded once and kept in
            memory. 0 turns that off. The batches are the same either way.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike] | None = None,
        batch_size: int | None = None,
        weights: Sequence[float] | None = None,
        split: str | None = None,
        validation_fraction: float = 0.0,
        only_successful: bool = False,
        success_key: str = "success",
        cache_mb: float = 256,
    ) -> None:
        # Not passed unless given, so that a binding of AbstractInputGenerator.batch_size applies.
        super().__init__(**({} if batch_size is None else {"batch_size": batch_size}))
        if not path:
            raise ConfigError(
                "EpisodeInputGenerator needs the path of an episode store. With bc.gin, add: "
                "--gin_bindings \"DATA='path'\""
            )
        if not 0 <= validation_fraction < 1:
            raise ConfigError(f"validation_fraction must be in [0, 1); got {validation_fraction}.")
        paths = [path] if isinstance(path, str | os.PathLike) else list(path)
        weights = order.check_weights(weights, len(paths), "stores")
        self._paths = [path for path, weight in zip(paths, weights, strict=True) if weight]
        self._weights = [weight for weight in weights if weight]
        self._split = split
        self._held_out = fractions.Fraction(validation_fraction).limit_denominator(10**6)
        self._success_key = success_key if only_successful else None
        self._cache_bytes = cache_mb * 2**20
        self._reported: set[str] = set()
        self._last_read: list[tuple[EpisodeIndex, Sampler]] = []

    def step_specs(self) -> dict[str, ExtendedTensorSpec]:
        """Returns the spec of a single step, for each key that is in all of the stores."""
        first, *others = (EpisodeStore(path).schema.steps for path in self._paths)
        shared = [key for key in first if all(key in steps for steps in others)]
        return {key: first[key].spec(key) for key in shared}

    def training_steps(self, keys: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        """Yields the arrays of `keys` for each training episode, at the steps with an action."""
        for path in self._paths:
            for record in self._select(path, TRAIN).records():
                count = record.num_actions
                yield {key: record.steps(key)[:count] for key in keys}

    def create_dataset(self, mode: str, params: Params = None) -> tf.data.Dataset:
        request = self._request(mode, params)
        shares = [self._share(self._select(path, mode), request) for path in self._paths]
        specs = self._stored_specs([episodes.store for episodes in shares])
        self._last_read = [(episodes, Sampler(episodes.store, specs)) for episodes in shares]
        streams = [SampleStream(*source) for source in self._last_read]
        if mode == TRAIN:
            return self._training_batches(streams, request)
        chunks = functools.reduce(tf.data.Dataset.concatenate, map(SampleStream.in_order, streams))
        return chunks.map(features_and_labels).rebatch(request.batch_size)

    def explain_failure(self) -> None:
        for episodes, sampler in self._last_read:
            for record in episodes.records():
                for column in sampler.columns:
                    record.items(column.feature)

    def _training_batches(self, streams: list[SampleStream], request: Request) -> tf.data.Dataset:
        in_memory = sum(stream.decoded_bytes for stream in streams) <= self._cache_bytes

        def chunks(number: int, start: int) -> tf.data.Dataset:
            seed = derive_seed(request.seed, request.shard_index, number)
            return streams[number].shuffled(seed, start, in_memory).map(features_and_labels)

        def samples(number: int, start: int) -> tf.data.Dataset:
            return chunks(number, start).unbatch()

        start = request.start_step * request.batch_size
        if len(streams) == 1:
            return chunks(0, start).rebatch(request.batch_size, drop_remainder=True)
        sources = [functools.partial(samples, number) for number in range(len(streams))]
        mixed = order.mix(sources, self._weights, start)
        return mixed.batch(request.batch_size, drop_remainder=True)

    def _select(self, path: PathLike, mode: str) -> EpisodeIndex:
        """The episodes of one store that `mode` reads."""
        store = EpisodeStore(path)
        own_validation = None if self._split else store.validation_split
        split = own_validation if own_validation and mode != TRAIN else self._split or "train"
        episodes = EpisodeIndex.of(store, split, self._success_key)
        wanted = episodes.rows["success"] & (episodes.rows["actions"] > 0)
        if not wanted.any():
            raise DataError(
                f"{store.path} has {len(episodes)} episodes in '{split}', and none that "
                + ("succeeded. Unset only_successful." if self._success_key else "has an action.")
            )
        episodes = episodes[wanted]
        if own_validation or not self._held_out:
            return episodes
        # By position, so that neither the seed nor new episodes move one to the other side.
        due = np.arange(len(episodes) + 1) * self._held_out.numerator // self._held_out.denominator
        is_held_out = np.diff(due) > 0
        if mode == TRAIN:
            return episodes[~is_held_out]
        if is_held_out.any():
            return episodes[is_held_out]
        self._warn_once(
            f"{store.path} has too few episodes ({len(episodes)}) to hold {self._held_out} of "
            "them out, so evaluation sees the training episodes."
        )
        return episodes

    def _share(self, episodes: EpisodeIndex, request: Request) -> EpisodeIndex:
        if len(episodes) < request.num_shards:
            raise DataError(
                f"{episodes.store.path} has {len(episodes)} episodes to share among "
                f"{request.num_shards} workers. Add episodes, or use fewer workers."
            )
        return episodes[request.shard_index :: request.num_shards]

    def _stored_specs(self, stores: list[EpisodeStore]) -> TensorSpecStruct:
        """The specs under 'features' and 'labels', less the optional ones that a store lacks."""
        specs = TensorSpecStruct(features=self._feature_spec, labels=self._label_spec)
        for key, spec in specs.to_dict().items():
            if spec.is_optional and not all(stored_key(store, key, spec) for store in stores):
                self._warn_once(f"The optional '{key}' is not in every store; leaving it out.")
                del specs[key]
        return specs

    def _warn_once(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            logger.warning(message)
