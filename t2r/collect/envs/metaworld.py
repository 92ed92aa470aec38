"""Meta-World's tasks, with starts that follow from the seed, and its scripted experts."""

import functools
import warnings
from collections.abc import Sequence

import gymnasium
import metaworld
import numpy as np
from gymnasium import spaces
from metaworld.policies import ENV_POLICY_MAP

from t2r.collect.envs.camera import SIDE, RayCamera
from t2r.errors import ConfigError, did_you_mean

# The parts of the state that say nothing of the objects.
_BESIDE_CAMERAS = {"hand": slice(0, 4), "goal": slice(36, 39)}
_VIDEO_SIZE = 128

Observation = np.ndarray | dict[str, np.ndarray]


class MetaWorld(gymnasium.Env):
    """Each seed draws a new start and goal, and an episode ends at its first success.

    Meta-World's own environments ignore the seed and cycle through 50 goals, so an evaluation
    would see the goals of the demonstrations.

    With `cameras`, the observation is an image under each one's name, 'hand' and 'goal', in place
    of the state.
    """

    render_mode = "rgb_array"

    def __init__(self, task: str, cameras: Sequence[str] = (), image_size: int = 48) -> None:
        if task not in ENV_POLICY_MAP:
            raise ConfigError(
                f"Meta-World has no task '{task}'.{did_you_mean(task, ENV_POLICY_MAP)}"
            )
        self._env = metaworld.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-goal-observable"](seed=0)
        self._env._freeze_rand_vec = False
        self._env.seeded_rand_vec = True
        self._expert = ENV_POLICY_MAP[task]()
        self._cameras = {name: self._camera(name, image_size) for name in cameras}
        self.metadata = {"render_modes": [self.render_mode], "render_fps": round(1 / self._env.dt)}
        self.action_space = self._env.action_space
        state = self._env.sawyer_observation_space
        image = spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        parts = {
            name: spaces.Box(state.low[part], state.high[part], dtype=state.dtype)
            for name, part in _BESIDE_CAMERAS.items()
        }
        self.observation_space = (
            spaces.Dict(dict.fromkeys(cameras, image) | parts) if cameras else state
        )

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Observation, dict[str, object]]:
        if seed is not None:
            self._env.seed(seed)
        state, info = self._env.reset()
        return self._observe(state), info

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, object]]:
        state, reward, _, truncated, info = self._env.step(action)
        return self._observe(state), reward, bool(info["success"]), truncated, info

    def expert_action(self) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns that its actions will be clipped.
            return self._expert.get_action(self._state.astype(np.float64))  # It edits its input.

    def render(self) -> np.ndarray:
        return self._video_camera.render()

    def close(self) -> None:
        self._env.close()

    @functools.cached_property
    def _video_camera(self) -> RayCamera:
        return self._camera(SIDE, _VIDEO_SIZE)

    def _camera(self, name: str, size: int) -> RayCamera:
        return RayCamera(self._env.model, self._env.data, name, size)

    def _observe(self, state: np.ndarray) -> Observation:
        self._state = state.astype(np.float32)  # The expert sees what a store would hold.
        if not self._cameras:
            return state
        images = {name: camera.render() for name, camera in self._cameras.items()}
        return images | {name: state[part] for name, part in _BESIDE_CAMERAS.items()}
