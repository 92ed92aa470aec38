"""The policy interface."""

import abc
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from t2r.policies.bounds import Bounds

Arrays = dict[str, np.ndarray]


class Predictor(Protocol):
    """What a policy asks of a predictor."""

    @property
    def global_step(self) -> int: ...

    def get_feature_specification(self) -> Any: ...

    def predict(self, features: Any) -> Arrays: ...


class Policy(abc.ABC):
    """Call `reset()` as an episode starts, then `act(observation)` at each step.

    Observations and actions are dicts under an episode store's keys, such as 'observation/state'
    and 'action'. A subclass supplies `act_batch`.

    Args:
        bounds: Those of 'action', or of each action by key.
    """

    def __init__(self, bounds: Bounds | Mapping[str, Bounds]) -> None:
        self.bounds = {"action": bounds} if isinstance(bounds, Bounds) else dict(bounds)
        self._rng = np.random.default_rng()

    @property
    def global_step(self) -> int:
        """The training step of the weights behind the actions; -1 if there are none."""
        return -1

    def reset(self, seed: int | None = None) -> None:
        """Forgets the last episode. A seed fixes the random choices from here on."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Mapping[str, Any]) -> Arrays:
        batch = {key: np.asarray(value)[None] for key, value in observation.items()}
        return {key: value[0] for key, value in self.act_batch(batch).items()}

    @abc.abstractmethod
    def act_batch(self, observations: Arrays) -> Arrays:
        """`act` for episodes that began together, with a row for each."""


def batch_size(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))
