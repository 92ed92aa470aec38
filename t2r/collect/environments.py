"""Gymnasium environments by name, and their observations as flat features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from t2r.errors import ConfigError, missing_extra
from t2r.specs import flatten_spec_structure

METAWORLD = "metaworld/"


def make_environment(env_id: str) -> Any:
    """`env_id` is a Gymnasium id, or 'metaworld/TASK'."""
    try:
        import gymnasium

        if env_id.startswith(METAWORLD):
            from t2r.collect.metaworld import MetaWorld

            return MetaWorld(env_id.removeprefix(METAWORLD))
    except ModuleNotFoundError as error:
        raise missing_extra(f"The environment '{env_id}'", str(error.name), "sim") from error
    try:
        return gymnasium.make(env_id)
    except gymnasium.error.Error as error:
        raise ConfigError(
            f"Cannot make the environment '{env_id}': {error} Give a Gymnasium id, or "
            "metaworld/TASK as in metaworld/pick-place-v3."
        ) from error


def as_features(observation: Any) -> dict[str, np.ndarray]:
    """A copy under an episode store's keys: 'observation/state', or 'observation/KEY' for a dict."""
    nested = observation if isinstance(observation, Mapping) else {"state": observation}
    arrays = {
        key: np.array(value)
        for key, value in flatten_spec_structure({"observation": nested}).items()
    }
    return {key: a.astype(np.float32) if a.dtype.kind == "f" else a for key, a in arrays.items()}
