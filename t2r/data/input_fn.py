"""A plain Estimator `input_fn` as an input generator."""

import copy
from collections.abc import Callable
from typing import Protocol, runtime_checkable

import gin

from t2r.compat import TRAIN, tf
from t2r.compat.inputs import call_with_named
from t2r.data.generator import AbstractInputGenerator, HasPreprocessor, Params
from t2r.errors import ConfigError
from t2r.log import logger


@runtime_checkable
class TakesPlainInput(Protocol):
    """A model with no specs, which gets whatever its `input_fn` returns."""

    def _input_arguments(self) -> dict[str, object]:
        """The `params` and `config` that an Estimator would pass."""


@gin.configurable(module="t2r.data")
class InputFnGenerator(AbstractInputGenerator):
    """Feeds a model from an Estimator's `input_fn`.

    The function is called anew at each start, so a resumed run does not go on in the same order.

    Args:
        input_fn: A function that takes any of `mode`, `params` and `config`. For an
            `EstimatorModel` it returns what an Estimator accepts, and `params` are that model's.
            For any other model it returns a dataset of (features, labels) that match the specs.
    """

    def __init__(self, input_fn: Callable[..., tf.data.Dataset]) -> None:
        super().__init__()
        if not callable(input_fn):
            raise ConfigError(
                f"InputFnGenerator.input_fn is {input_fn!r}; expected a function. In gin, write "
                "@name without parentheses."
            )
        self._input_fn = input_fn
        self._model: object = None

    def set_specification_from_model(self, t2r_model: HasPreprocessor, mode: str) -> None:
        self._model = t2r_model
        if not isinstance(t2r_model, TakesPlainInput):
            super().set_specification_from_model(t2r_model, mode)

    def create_dataset(self, mode: str, params: Params = None) -> tf.data.Dataset:
        arguments: dict[str, object] = {"params": copy.copy(params), "config": None}
        if isinstance(self._model, TakesPlainInput):
            arguments = self._model._input_arguments()
        if mode == TRAIN and (params or {}).get("start_step"):
            logger.info("The input_fn starts over, since t2r cannot tell it where it had got to.")
        return call_with_named(self._input_fn, mode=mode, **arguments)

    def create_dataset_input_fn(self, mode: str) -> Callable[..., tf.data.Dataset]:
        if not isinstance(self._model, TakesPlainInput):
            return super().create_dataset_input_fn(mode)
        return lambda params=None: self.create_dataset(mode, params)
