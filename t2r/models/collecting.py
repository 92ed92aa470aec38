"""Gathers a network's update ops and regularisers, and warns of those that training leaves out."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from t2r.compat import keras, tf, tf1
from t2r.compat.graphs import ancestors, as_op
from t2r.errors import ModelError
from t2r.log import logger

_KEYS = tf1.GraphKeys


@contextlib.contextmanager
def keras_in_collections(inputs: Iterable[Any], training: bool) -> Iterator[None]:
    """Adds the updates and regularisers of `tf_keras` layers to the graph's collections."""
    try:
        with keras.watch_layers(training) as layers:
            yield
    except ValueError as error:
        if "Reduction.SUM" in str(error) and tf.distribute.has_strategy():
            raise ModelError(
                "Under a strategy, a Keras loss object refuses to take a mean, which t2r needs. "
                "Give it reduction='none', and apply tf.reduce_mean to what it returns."
            ) from error
        if "must be from the same graph" not in str(error):
            raise
        raise ModelError(
            "The model uses a layer or a tensor from an earlier graph. Each mode has its own, so "
            "create layers in inference_network_fn, and not in __init__."
        ) from error
    frozen = {weight.ref() for layer in layers if not layer.trainable for weight in layer.weights}
    trainable = tf1.get_collection_ref(_KEYS.TRAINABLE_VARIABLES)
    trainable[:] = [variable for variable in trainable if variable.ref() not in frozen]
    fed = {as_op(tensor) for tensor in inputs if hasattr(tensor, "op")}

    def add(collection: str, elements: Iterable[Any]) -> None:
        for element in _of_this_graph(elements):
            # A functional model also builds these for its own `Input`, which nothing feeds.
            unfed = any(op.type == "Placeholder" for op in ancestors([element], stop=fed))
            if not unfed and as_op(element) not in map(as_op, tf1.get_collection(collection)):
                tf1.add_to_collection(collection, element)

    for layer in layers:
        add(_KEYS.UPDATE_OPS, keras.updates_of(layer))
        add(_KEYS.REGULARIZATION_LOSSES, keras.penalties_of(layer))
    unnamed = [
        layer.name
        for layer in layers
        if keras.has_own_weights(layer) and keras.has_automatic_name(layer)
    ]
    if unnamed:
        _warn_once(
            f"Keras layers with automatic names ({', '.join(unnamed[:3])}) are numbered in the "
            "order they are made, so adding one breaks old checkpoints. Give each a name=."
        )


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def _of_this_graph(elements: Iterable[Any]) -> list[Any]:
    graph = tf1.get_default_graph()
    return [each for each in elements if each is not None and as_op(each).graph is graph]


def all_update_ops(returned: Iterable[Any]) -> list[Any]:
    """Those that the network returned and those in the collection, each once."""
    collected = _of_this_graph(tf1.get_collection(_KEYS.UPDATE_OPS))
    return list({as_op(each): each for each in [*returned, *collected]}.values())


def drop_unreachable_summaries() -> None:
    """One made inside `tf.cond`, `tf.map_fn` or a loop cannot be fetched, and fails all others."""
    summaries = tf1.get_collection_ref(_KEYS.SUMMARIES)
    reachable = _of_this_graph(summaries)
    if count := len(summaries) - len(reachable):
        _warn_once(
            f"{count} summaries are made inside tf.cond or a loop, and cannot be written. "
            "Return their values, and summarise those."
        )
        summaries[:] = reachable


def warn_of_ignored_regularizers(loss: Any) -> None:
    penalties = tf1.get_collection(_KEYS.REGULARIZATION_LOSSES)
    # Each use of one that `get_variable` made is a new op, under the same name scope.
    parts = [op.name.partition("/Regularizer/") for op in ancestors([loss] * bool(penalties))]
    scopes = {scope for scope, found, _ in parts if found}
    lazy = {as_op(each).name for each in penalties if not isinstance(each, tf.Tensor)}
    used = {name for name in lazy if name.partition("/Regularizer/")[0] in scopes}
    if ignored := [name for name in _left_out(penalties, loss) if name not in used]:
        logger.warning(
            "The loss ignores %d regularization losses, such as %s. In model_train_fn, add "
            "tf.compat.v1.losses.get_regularization_loss() to it.",
            len(ignored),
            ignored[0],
        )


def warn_of_ignored_updates(update_ops: list[Any], train_op: Any) -> None:
    if ignored := _left_out(update_ops, train_op):
        logger.warning(
            "The train op does not run %d update ops, such as %s. In create_train_op, pass "
            "update_ops on.",
            len(ignored),
            ignored[0],
        )


def _left_out(elements: list[Any], result: Any) -> list[str]:
    used = set(ancestors([result])) if elements else set()
    return [op.name for op in map(as_op, _of_this_graph(elements)) if op not in used]
