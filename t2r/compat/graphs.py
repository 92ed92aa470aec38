"""Reading and copying parts of a graph, which takes private TensorFlow names."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from tensorflow.python.eager import context

from t2r.compat import tf, tf1

_FIRST_MODEL_OP = 1 << 20


def as_op(element: Any) -> tf.Operation:
    """The op that running a tensor, a variable's update or an op stands for."""
    if not isinstance(element, tf.Operation | tf.Tensor):
        element = element._as_graph_element()
    return element if isinstance(element, tf.Operation) else element.op


def ancestors(elements: Iterable[Any], stop: Collection[tf.Operation] = ()) -> list[tf.Operation]:
    """The ops that running `elements` runs, oldest first, short of the ops in `stop`."""
    seen: set[tf.Operation] = set()
    pending = [as_op(element) for element in elements]
    while pending:
        op = pending.pop()
        if op not in seen and op not in stop:
            seen.add(op)
            pending += [tensor.op for tensor in op.inputs] + op.control_inputs
    return sorted(seen, key=lambda op: op._id)


def pin_op_seeds() -> None:
    """Makes the initial weights independent of the input pipeline.

    A random op is seeded by its position in the graph, and the pipeline's ops come first.
    """
    graph = tf1.get_default_graph()
    graph._next_id_counter = max(graph._next_id_counter, _FIRST_MODEL_OP)


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Runs ops at once, on the CPU, even while a graph is being built or eager mode is off."""
    with context.eager_mode(), tf.device("/cpu:0"):
        yield


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps AutoGraph off a function given to `tf.data`: it is slow, and rewords errors."""
    return tf.autograph.experimental.do_not_convert(function)


def close_summary_writer(folder: str) -> None:
    """Closes and forgets the events file that the hooks of one folder share."""
    cache = tf1.summary.FileWriterCache
    with cache._lock:
        writer = cache._cache.pop(folder, None)
    if writer is not None:
        writer.close()
