"""The records of several files as one numbered table, read in blocks."""

from collections.abc import Sequence

import numpy as np

from t2r.compat import tf
from t2r.compat.graphs import as_written
from t2r.compat.inputs import record_dataset
from t2r.data.order import BlockShuffle
from t2r.data.records.tfrecord import RecordFile

_BLOCK_BYTES = 1 << 20
_COMPRESSED_BLOCK_BYTES = 256 << 20
_WINDOW_BYTES = 128 << 20
_WINDOW_RECORDS = 100_000


class RecordTable:
    """One worker's share of `files`: a run of consecutive records."""

    def __init__(
        self, files: Sequence[RecordFile], shard_index: int = 0, num_shards: int = 1
    ) -> None:
        self.files = [file for file in files if len(file)]
        self._file_starts = np.cumsum([0, *map(len, self.files)])
        total = int(self._file_starts[-1])
        self._first = total * shard_index // num_shards
        self._end = total * (shard_index + 1) // num_shards
        self.record_bytes = sum(int(file.offsets[-1]) for file in self.files) // max(total, 1)

    def __len__(self) -> int:
        return self._end - self._first

    def in_order(self) -> tf.data.Dataset:
        """Every record once."""
        return self.read_blocks(np.array([len(self)]), tf.zeros([1], tf.int64))

    def read_blocks(self, block_sizes: np.ndarray, blocks: tf.Tensor) -> tf.data.Dataset:
        """The records of some blocks, where the table is cut into blocks of `block_sizes`."""
        edges = self._first + np.cumsum([0, *block_sizes])
        # A piece is the part of a block that lies in one file.
        cuts = np.union1d(edges, np.clip(self._file_starts, self._first, self._end))
        file_numbers = np.searchsorted(self._file_starts, cuts[:-1], side="right") - 1
        pieces = []
        for number, start, count in zip(file_numbers, cuts[:-1], np.diff(cuts), strict=True):
            file, record = self.files[number], start - self._file_starts[number]
            offset, skip = (0, record) if file.compression else (file.offsets[record], 0)
            pieces.append((number, offset, skip, count))
        first_piece = np.searchsorted(cuts, edges)
        wanted = tf.ragged.range(tf.gather(first_piece, blocks), tf.gather(first_piece, blocks + 1))
        paths = tf.constant([file.path for file in self.files])
        compressions = tf.constant([file.compression for file in self.files])

        @as_written
        def read(piece: tf.Tensor) -> tf.data.Dataset:
            # Not tf.unstack: tf.data's optimizer crashes on a count that is an op's second output.
            number, offset, skip, count = (piece[column] for column in range(4))
            return (
                record_dataset(paths[number], compressions[number], offset).skip(skip).take(count)
            )

        chosen = tf.gather(np.array(pieces, np.int64), wanted.flat_values)
        return tf.data.Dataset.from_tensor_slices(chosen).flat_map(read)

    def shuffled(self, order: BlockShuffle, start: int) -> tf.data.Dataset:
        """The endless training stream from position `start`, as one vector for each window."""

        @as_written
        def read_window(blocks: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
            count = tf.reduce_sum(tf.gather(order.block_sizes, blocks))
            records = self.read_blocks(order.block_sizes, blocks).batch(count, drop_remainder=True)
            return tf.gather(tf.reshape(records.get_single_element(), [-1]), rows)

        return order.windows(start).map(read_window).prefetch(1)


def block_shuffle(tables: Sequence[RecordTable], seed: int) -> BlockShuffle:
    """One order for tables of equal length, so that their records stay side by side."""
    record_bytes = sum(table.record_bytes for table in tables)
    per_block = min(max(_BLOCK_BYTES // record_bytes, 1), 1024)
    # A compressed file can be read only from its start, so its blocks are as large as is safe.
    compressed = [len(file) for table in tables for file in table.files if file.compression]
    if compressed:
        per_block = max(per_block, min(max(compressed), _COMPRESSED_BLOCK_BYTES // record_bytes))
    per_window = min(_WINDOW_BYTES // record_bytes, _WINDOW_RECORDS)
    count = len(tables[0])
    sizes = np.diff([*range(0, count, per_block), count])
    return BlockShuffle(sizes, max(per_window // per_block, 2), seed)
