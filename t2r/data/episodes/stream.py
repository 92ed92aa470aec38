"""The samples of one store as a `tf.data` stream, from memory or from the disk.

An episode is a block of `BlockShuffle`: each epoch takes the episodes in a new order, a window of
them at a time, and shuffles the steps of the window. Samples travel in chunks of many batches,
since `tf.data` costs more for each element than a small model does for each step.
"""

import numpy as np

from t2r.compat import tf
from t2r.compat.graphs import as_written
from t2r.compat.inputs import record_dataset
from t2r.data.episodes.columns import parse_columns
from t2r.data.episodes.index import EpisodeIndex
from t2r.data.episodes.samples import Sampler
from t2r.data.order import BlockShuffle

_CHUNK_BYTES = 2 << 20
_CHUNK_SAMPLES = 16_384
_READ_BYTES = 4 << 20
_WINDOW_BYTES = 16 << 20
# Episodes with video pass `_WINDOW_BYTES` one by one, and a batch should still mix several.
_WINDOW_EPISODES = 16
_LARGEST_WINDOW_BYTES = 512 << 20

Samples = dict[str, tf.Tensor]


class SampleStream:
    """The samples that `sampler` cuts from some episodes, in stored or shuffled order."""

    def __init__(self, episodes: EpisodeIndex, sampler: Sampler) -> None:
        self._episodes = episodes
        self._rows = episodes.rows
        self._sampler = sampler
        fitting = max(_CHUNK_BYTES // max(sampler.sample_bytes, 1), 1)
        self._chunk = min(fitting, _CHUNK_SAMPLES, int(self._rows["actions"].sum()))
        self._episode_bytes = int(self._rows["bytes"].mean())

    @property
    def decoded_bytes(self) -> int:
        step_bytes = sum(column.decoded_bytes for column in self._sampler.columns)
        return step_bytes * int(self._rows["steps"].sum())

    @property
    def _episodes_per_window(self) -> int:
        several = min(_WINDOW_EPISODES, _LARGEST_WINDOW_BYTES // self._episode_bytes)
        return max(_WINDOW_BYTES // self._episode_bytes, several, 2)

    def in_order(self) -> tf.data.Dataset:
        """Every sample once, in chunks."""

        @as_written
        def all_of(episodes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return episodes, tf.range(tf.reduce_sum(self._take("actions", episodes)))

        return self._from_disk(self._runs().map(all_of))

    def shuffled(self, seed: int, start: int, in_memory: bool) -> tf.data.Dataset:
        """The endless training stream from sample `start`, in chunks."""
        order = BlockShuffle(np.array(self._rows["actions"]), self._episodes_per_window, seed)
        if in_memory:
            return self._from_memory(order.batches_of_numbers(start, self._chunk))
        return self._from_disk(order.windows(start))

    def _from_disk(self, windows: tf.data.Dataset) -> tf.data.Dataset:
        """Reads each window's episodes, and decodes images only as their samples are due."""

        @as_written
        def load(episodes: tf.Tensor, numbers: tf.Tensor) -> tuple[object, ...]:
            sizes = {name: self._take(name, episodes) for name in ("steps", "actions")}
            return self._read(episodes), sizes, numbers

        @as_written
        def chunks(columns: tuple, sizes: Samples, numbers: tf.Tensor) -> tf.data.Dataset:
            @as_written
            def gather(first: tf.Tensor) -> Samples:
                return self._sampler.gather(columns, sizes, numbers[first : first + self._chunk])

            return tf.data.Dataset.range(0, tf.size(numbers, tf.int64), self._chunk).map(gather)

        @as_written
        def finish(samples: Samples) -> Samples:
            return self._sampler.finish(samples, decode=True)

        encoded = windows.map(load).prefetch(1).flat_map(chunks)
        return encoded.map(finish, tf.data.AUTOTUNE, deterministic=True)

    def _from_memory(self, numbers: tf.data.Dataset) -> tf.data.Dataset:
        """Decodes every episode when the first sample is asked for."""
        sampler = self._sampler

        @as_written
        def load(episodes: tf.Tensor) -> tuple[tf.Tensor, ...]:
            pairs = zip(sampler.columns, self._read(episodes), strict=True)
            return tuple(column.decode(rows) for column, rows in pairs)

        @as_written
        def chunks(*columns: tf.Tensor) -> tf.data.Dataset:
            @as_written
            def gather(chunk: tf.Tensor) -> Samples:
                sizes = {name: tf.constant(self._rows[name]) for name in ("steps", "actions")}
                return sampler.finish(sampler.gather(columns, sizes, chunk), decode=False)

            return numbers.map(gather)

        everything = self._runs().map(load).rebatch(int(self._rows["steps"].sum()))
        return everything.flat_map(chunks).prefetch(1)

    def _runs(self) -> tf.data.Dataset:
        """All episode numbers, a few megabytes' worth at a time."""
        size = max(_READ_BYTES // self._episode_bytes, 1)
        return tf.data.Dataset.range(len(self._rows)).batch(size)

    def _take(self, name: str, episodes: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.constant(self._rows[name]), episodes)

    def _paths(self, episodes: tf.Tensor) -> tf.Tensor:
        paths = [shard.path for shard in self._episodes.shards]
        return tf.gather(paths, self._take("shard", episodes))

    def _read(self, episodes: tf.Tensor) -> tuple[tf.Tensor, ...]:
        @as_written
        def read(path: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
            return record_dataset(path, tf.constant(""), offset).take(1)

        places = self._paths(episodes), self._take("offset", episodes)
        records = tf.data.Dataset.from_tensor_slices(places).flat_map(read)
        batch = records.batch(tf.size(places[0], tf.int64), drop_remainder=True)
        return parse_columns(self._sampler.columns, tf.reshape(batch.get_single_element(), [-1]))
