"""Runs episodes."""

import dataclasses
from typing import Any

import numpy as np

from t2r.collect.actors import Actor
from t2r.collect.environments import as_features
from t2r.numerics.seeds import derive_seed


@dataclasses.dataclass(frozen=True)
class Episode:
    steps: dict[str, np.ndarray]  # As RLDS has them: the last step holds the final observation.
    success: bool | None  # None where the environment does not say.

    @property
    def length(self) -> int:
        return len(self.steps["reward"]) - 1


def start_seed(purpose: str, seed: int, number: int) -> int:
    """Collecting and evaluating draw from separate streams, so they never share a start."""
    return derive_seed(purpose, seed, number)


def run_episode(env: Any, actor: Actor, seed: int) -> Episode:
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    rows, flags, terminated, truncated = [], [], False, False
    while not (terminated or truncated):
        features = as_features(observation)
        action = actor(features)
        if hasattr(env.action_space, "low"):
            action = np.clip(action, env.action_space.low, env.action_space.high).astype(
                env.action_space.dtype
            )
        observation, reward, terminated, truncated, info = env.step(action)
        flags += [bool(info[key]) for key in ("success", "is_success") if key in info]
        rows.append(
            features | {"action": action, "reward": np.float32(reward), "is_terminal": False}
        )
    blank = {
        "action": np.zeros_like(action),
        "reward": np.float32(0),
        "is_terminal": bool(terminated),
    }
    rows.append(as_features(observation) | blank)
    return Episode(
        {key: np.stack([row[key] for row in rows]) for key in rows[0]},
        any(flags) if flags else None,
    )
