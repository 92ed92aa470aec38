"""Three small environments that t2r's examples learn in seconds. Each tests one ability."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict[str, object]]


class _Task(gymnasium.Env):
    _state: np.ndarray

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._start()
        return self._observation(), {}

    def _start(self) -> None:
        raise NotImplementedError

    def _observation(self) -> np.ndarray:
        return self._state.astype(np.float32)


class Bandit(_Task):
    """One choice among five arms, whose mean rewards are hidden linear functions of a context.

    `info["regret"]` is how much more the best arm pays on average.
    """

    _NOISE = 0.1

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-1, 1, (8,), np.float32)
        self.action_space = spaces.Discrete(5)
        self._weights = np.cos(np.outer(np.arange(1, 6), np.arange(1, 9)) * 0.7)

    def _start(self) -> None:
        self._state = self.np_random.uniform(-1, 1, 8)

    def step(self, action: int) -> Step:
        means = self._weights @ self._state
        reward = means[action] + self._NOISE * self.np_random.standard_normal()
        return self._observation(), reward, True, False, {"regret": means.max() - means[action]}

    def expert_action(self) -> int:
        return int(np.argmax(self._weights @ self._state))


class _Point(_Task):
    """A point on a plane, which an action moves by up to 0.1 along each axis, and its goal."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    _SPEED, _GOAL_RADIUS = 0.1, 0.1
    _BLOCK = np.zeros(2)  # Half the width and depth of a block round the origin.

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-1, 1, (4,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    point = property(lambda self: self._state[:2])
    goal = property(lambda self: self._state[2:])

    def step(self, action: np.ndarray) -> Step:
        """The reward is the progress toward the goal, in full steps."""
        before = np.linalg.norm(self.goal - self.point)
        self.point[:] = np.clip(self.point + self._SPEED * action, -1, 1)
        after = np.linalg.norm(self.goal - self.point)
        arrived, crashed = bool(after < self._GOAL_RADIUS), bool(self._in_block(self.point))
        reward = (before - after) / self._SPEED
        return self._observation(), reward, arrived or crashed, False, {"success": arrived}

    def render(self) -> np.ndarray:
        across = np.linspace(-1, 1, 128)
        places = np.stack(np.meshgrid(across, -across), axis=-1)
        image = np.full((128, 128, 3), 245, np.uint8)
        image[self._in_block(places)] = 90
        image[np.linalg.norm(places - self.goal, axis=-1) < self._GOAL_RADIUS] = 80, 180, 100
        image[np.linalg.norm(places - self.point, axis=-1) < 0.04] = 200, 50, 50
        return image

    def _in_block(self, places: np.ndarray) -> np.ndarray:
        return (np.abs(places) < self._BLOCK).all(axis=-1)

    def _toward(self, place: np.ndarray) -> np.ndarray:
        way = (place - self.point) / self._SPEED
        return way / max(np.abs(way).max(), 1)


class Reach(_Point):
    """Go to the goal, from anywhere."""

    def _start(self) -> None:
        self._state = self.np_random.uniform(-0.8, 0.8, 4)

    def expert_action(self) -> np.ndarray:
        return self._toward(self.goal)


class Obstacle(_Point):
    """Go round a block, on either side; touching it ends the episode.

    The expert heads straight for the block, and two steps before it swerves to the side that a
    coin has picked. The mean of its two swerves is straight on.
    """

    _BLOCK = np.array([0.15, 0.1])
    _SWERVE_AT, _PASS_AT = -0.33, 0.35

    def _start(self) -> None:
        start, goal = self.np_random.uniform([-0.02, -0.8], [0.02, -0.6]), [0, 0.7]
        self._state = np.concatenate([start, goal])
        self._side = self.np_random.choice([-1, 1])

    def expert_action(self) -> np.ndarray:
        x, y = self.point
        if y > self._BLOCK[1]:
            return self._toward(self.goal)
        lane = self._side * self._PASS_AT if y > self._SWERVE_AT else x
        return np.array([np.clip((lane - x) / self._SPEED, -1, 1), 1])


gymnasium.register("t2r/Bandit-v0", Bandit)
gymnasium.register("t2r/Reach-v0", Reach, max_episode_steps=25)
gymnasium.register("t2r/Obstacle-v0", Obstacle, max_episode_steps=40)
