"""What chooses the actions in an episode: an export, the expert, or chance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from t2r import files
from t2r.collect.environments import as_features
from t2r.errors import ConfigError, ExportError, SpecError
from t2r.serving.exported import open_export

Actor = Callable[[dict[str, np.ndarray]], Any]


def make_actor(policy: str, env: Any) -> Actor:
    if policy == "random":
        return lambda _: env.action_space.sample()
    if policy == "expert":
        if not hasattr(env.unwrapped, "expert_action"):
            raise ConfigError(
                "Only Meta-World's tasks have an expert. Give an export, or 'random'."
            )
        return lambda features: env.unwrapped.expert_action(features["observation/state"])
    return _from_export(files.normalize(policy), env)


def _from_export(path: str, env: Any) -> Actor:
    predictor = open_export(path)

    def predict(features: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return predictor.predict({key: value[None] for key, value in features.items()})

    sample = as_features(env.reset(seed=0)[0])
    try:
        outputs = predict(sample)
    except SpecError as error:
        given = ", ".join(f"{key} {value.shape}" for key, value in sample.items())
        raise ExportError(
            f"{path} does not fit the environment, which gives {given}. {error}"
        ) from error
    key = "action" if "action" in outputs or len(outputs) > 1 else next(iter(outputs))
    if key not in outputs or outputs[key].shape[1:] != env.action_space.shape:
        found = ", ".join(f"{name} {value.shape[1:]}" for name, value in outputs.items())
        raise ExportError(
            f"{path} gives {found}, and the environment takes action {env.action_space.shape}."
        )
    return lambda features: predict(features)[key][0]
