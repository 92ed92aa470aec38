"""Environments with known outcomes. Without Gymnasium, importing this skips the test module."""

import numpy as np
import pytest

from t2r.collect import make_environment
from t2r.collect.rollout.actors import open_policy
from t2r.collect.rollout.recording import Recorder

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces


class Counter(gymnasium.Env):
    """Counts in one array, in place. It lasts 2 + seed % 3 steps, and pays the action."""

    observation_space = spaces.Box(0, 99, (1,), np.float64)
    action_space = spaces.Box(-0.1, 0.1, (1,), np.float64)

    def __init__(self, terminates=True):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.state, self.length = np.zeros(1), 2 + seed % 3
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.state[0] < self.length
        self.state += 1
        over = self.state[0] == self.length
        info = {"is_success": True} if self.state[0] == 3 else {}
        return self.state, action[0], over and self.terminates, over and not self.terminates, info


class Nested(gymnasium.Env):
    """Succeeds if the one action names the colour and moves to the place."""

    observation_space = spaces.Dict(
        color=spaces.Discrete(3), arm=spaces.Dict(place=spaces.Box(-1, 1, (2,)))
    )
    action_space = spaces.Dict(color=spaces.Discrete(3, start=1), move=spaces.Box(-1, 1, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.seen = {"color": int(self.np_random.integers(3)), "arm": {"place": place}}
        return self.seen, {}

    def expert_action(self):
        return {"color": self.seen["color"] + 1, "move": self.seen["arm"]["place"]}

    def step(self, action):
        assert self.action_space.contains(action)
        best = self.expert_action()
        won = action["color"] == best["color"] and abs(action["move"] - best["move"]).max() < 0.25
        return self.seen, float(won), True, False, {"success": won}


gymnasium.register("Nested-v0", Nested, disable_env_checker=True)


def record(env_id, episodes, path, policy="expert"):
    env = make_environment(env_id)
    with open_policy(policy, env) as actor, Recorder(env, path) as recorder:
        for _ in range(episodes):
            recorder.record(actor)
    return str(path)
