"""The counters and recent results of online learning, which a training checkpoint carries."""

import collections
import json
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gin
import numpy as np

from t2r.checkpoints.names import RUN_STATE
from t2r.collect.rollout.episodes import Episode
from t2r.compat import tf, tf1
from t2r.errors import CheckpointError, ConfigError, did_you_mean
from t2r.log import logger
from t2r.training.hooks.steps import Steps
from t2r.training.run import Run

Metric = Callable[[Episode], float]

VARIABLE = "online_tally"
BY_ENVIRONMENT_STEPS = "by_environment_steps"

_FORMAT_VERSION = 1
_SECONDS_BETWEEN_LINES = 5.0
_RESERVED = ("episodes", "environment_steps", "loss", "step", "wall_time")
_BUILT_IN: dict[str, Callable[[Episode], Any]] = {
    "mean_return": lambda episode: episode.total_reward,
    "mean_length": lambda episode: episode.length,
    "success_rate": lambda episode: episode.success,
}


@gin.configurable(module="t2r.collect")
class SumOfInfo:
    """A metric: the sum, over an episode, of one entry of the environment's `info`."""

    def __init__(self, key: str = gin.REQUIRED) -> None:
        self._key = key

    def __call__(self, episode: Episode) -> float:
        for info in episode.infos:
            if self._key not in info:
                raise ConfigError(
                    f"SumOfInfo.key is '{self._key}', but the environment's info has {list(info)}."
                    + did_you_mean(self._key, info)
                )
        return sum(float(info[self._key]) for info in episode.infos)


class Tally:
    """Counts episodes and their steps, and averages each metric over the last `window` episodes."""

    def __init__(self, extra: Mapping[str, Metric], window: int) -> None:
        for name, metric in extra.items():
            if name in (*_RESERVED, *_BUILT_IN) or not callable(metric) or isinstance(metric, type):
                raise ConfigError(
                    f"train_online.metrics has '{name}': {metric!r}. Expected a name that t2r does "
                    "not use, and a function of an episode, such as @SumOfInfo()."
                )
        self._metrics = _BUILT_IN | dict(extra)
        self._recent: dict[str, collections.deque[float]] = {
            name: collections.deque(maxlen=window) for name in self._metrics
        }
        self.episodes = self.environment_steps = 0

    def add(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            self.episodes += 1
            self.environment_steps += episode.length
            for name, metric in self._metrics.items():
                value = metric(episode)
                # Once an environment has reported success, silence means failure.
                if value is not None or (name == "success_rate" and self._recent[name]):
                    self._recent[name].append(float(value or 0))

    def values(self) -> dict[str, float]:
        means = {name: statistics.fmean(each) for name, each in self._recent.items() if each}
        return {"episodes": self.episodes, "environment_steps": self.environment_steps} | means

    def summary(self) -> Any:
        return tf1.Summary(value=[{"tag": k, "simple_value": v} for k, v in self.values().items()])

    def dump(self) -> bytes:
        """As JSON, so that a checkpoint still fits when the metrics or the window change."""
        state = {
            "format_version": _FORMAT_VERSION,
            "episodes": self.episodes,
            "environment_steps": self.environment_steps,
            "recent": {name: list(values) for name, values in self._recent.items()},
        }
        return json.dumps(state).encode()

    def load(self, dumped: Any) -> None:
        state = json.loads(np.asarray(dumped).item())
        if state["format_version"] > _FORMAT_VERSION:
            raise CheckpointError(f"'{VARIABLE}' was written by a newer t2r. Upgrade t2r.")
        self.episodes, self.environment_steps = state["episodes"], state["environment_steps"]
        for name, values in self._recent.items():
            values.extend(state["recent"].get(name, ()))


class TallySaver(tf1.train.CheckpointSaverListener):
    """Puts the tally in each checkpoint. Make it before the Saver."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        collections = [tf1.GraphKeys.GLOBAL_VARIABLES, RUN_STATE]
        variable = tf1.Variable(b"", False, collections, name=VARIABLE)
        self._dumped = tf1.placeholder(tf.string, [])
        self._assign = variable.assign(self._dumped, read_value=False)

    def before_save(self, session: Any, global_step_value: int) -> None:
        session.run(self._assign, {self._dumped: self._tally.dump()})


class TallyHook(tf1.train.SessionRunHook):
    """Logs the tally, and writes it as a TensorBoard run whose steps are the environment's."""

    def __init__(self, run: Run, steps: Steps, tally: Tally) -> None:
        self._run, self._steps, self._tally = run, steps, tally

    def after_create_session(self, session: Any, coord: Any) -> None:
        folder = os.path.join(self._run.model_dir, BY_ENVIRONMENT_STEPS)
        self._events = tf1.summary.FileWriterCache.get(folder)
        restart = tf1.SessionLog(status=tf1.SessionLog.START)
        self._events.add_session_log(restart, self._tally.environment_steps + 1)
        self._next_line = 0.0

    def after_run(self, run_context: Any, run_values: Any) -> None:
        config, is_last = self._run.config, self._run.is_last(self._steps.step)
        if config.save_summary_steps and (is_last or self._steps.passes(config.save_summary_steps)):
            self._events.add_summary(self._tally.summary(), self._tally.environment_steps)
        if config.log_step_count_steps and (is_last or time.monotonic() >= self._next_line):
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            shown = [
                f"{name} {value}" if isinstance(value, int) else f"{name} {value:.4g}"
                for name, value in self._tally.values().items()
            ]
            logger.info("step %d, %s", self._steps.step, ", ".join(shown))
