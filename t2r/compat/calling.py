"""How the Estimator calls a user's `model_fn` and `input_fn`, and reads what the latter returns."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeVar

from t2r.compat import tf, tf1

T = TypeVar("T")


def named_arguments(function: Callable[..., object]) -> set[str]:
    """Unlike the Estimator's own rule, this sees through decorators such as gin's."""
    given = function.keywords if isinstance(function, functools.partial) else {}
    return set(inspect.signature(function).parameters) - set(given)


def call_with_named(function: Callable[..., T], **offered: object) -> T:
    names = named_arguments(function)
    return function(**{name: value for name, value in offered.items() if name in names})


def batch_of(result: tf.data.Dataset) -> tuple[tf.Tensor, tf.Tensor]:
    """The features and the labels, which may be None, from what an `input_fn` returned."""
    if isinstance(result, tf.data.Dataset):
        result = tf1.data.make_initializable_iterator(result).get_next()
    return (result[0], result[1]) if isinstance(result, list | tuple) else (result, None)
