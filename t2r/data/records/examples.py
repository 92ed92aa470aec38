"""Reads `tf.Example` and `SequenceExample` records in Python, outside any graph."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from google.protobuf.message import DecodeError

from t2r.compat import tf
from t2r.data.records.tfrecord import read_records
from t2r.errors import DataError

# The list of a `tf.train.Feature` that holds each dtype.
VALUE_LISTS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


@dataclasses.dataclass(frozen=True)
class Example:
    """The fields of one record by name. `origin` names its file and position, for messages."""

    origin: str
    context: Mapping[str, tf.train.Feature]
    sequences: Mapping[str, Sequence[tf.train.Feature]]

    def entries(self) -> Iterator[tuple[str, Sequence[tf.train.Feature]]]:
        yield from ((name, [entry]) for name, entry in self.context.items())
        yield from self.sequences.items()


def read_examples(*paths: str) -> Iterator[Example]:
    for path in paths:
        for number, record in enumerate(read_records(path)):
            origin = f"{path}: record {number} (counting from 0)"
            try:
                # An Example has the wire format of a SequenceExample that has only a context.
                example = tf.train.SequenceExample.FromString(record)
            except DecodeError as error:
                raise DataError(
                    f"{origin} is not a tf.Example or a SequenceExample. "
                    "Check that these are the files you meant."
                ) from error
            lists = example.feature_lists.feature_list
            sequences = {name: lists[name].feature for name in lists}
            yield Example(origin, dict(example.context.feature), sequences)
