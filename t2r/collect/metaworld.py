"""Meta-World's tasks, with starts that follow from the seed, and its scripted experts."""

import warnings
from typing import Any

import gymnasium
import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

from t2r.errors import ConfigError, did_you_mean


class MetaWorld(gymnasium.Env):
    """Each seed draws a new start and goal, and an episode ends at its first success.

    Meta-World's own environments ignore the seed and cycle through 50 goals, so an evaluation
    would see the goals of the demonstrations.
    """

    def __init__(self, task: str) -> None:
        if task not in ENV_POLICY_MAP:
            raise ConfigError(
                f"Meta-World has no task '{task}'.{did_you_mean(task, ENV_POLICY_MAP)}"
            )
        self._env = metaworld.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-goal-observable"](seed=0)
        self._env._freeze_rand_vec = False
        self._env.seeded_rand_vec = True
        self._expert = ENV_POLICY_MAP[task]()
        self.action_space = self._env.action_space
        self.observation_space = self._env.sawyer_observation_space

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self._env.seed(seed)
        return self._env.reset()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, _, truncated, info = self._env.step(action)
        return observation, reward, bool(info["success"]), truncated, info

    def expert_action(self, observation: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns that its actions will be clipped.
            return self._expert.get_action(observation.astype(np.float64))  # It edits its input.

    def close(self) -> None:
        self._env.close()
