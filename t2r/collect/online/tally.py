"""The counters and recent results of online learning, which a training checkpoint carries."""

import collections
import json
import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import gin

from t2r.checkpoints.names import RUN_STATE
from t2r.collect.rollout.episodes import Episode
from t2r.compat import tf, tf1
from t2r.compat.types import Coordinator, Hook, Listener, RunContext, RunValues, Session
from t2r.errors import CheckpointError, ConfigError, did_you_mean
from t2r.log import logger
from t2r.training.hooks.steps import StepHook
from t2r.training.run import Run

Metric = Callable[[Episode], float]

VARIABLE = "online_tally"

_FORMAT_VERSION = 1
_SECONDS_BETWEEN_LINES = 5.0
_RESERVED = ("episodes", "environment_steps", "loss", "step", "wall_time")
_BUILT_IN: dict[str, Callable[[Episode], float | None]] = {
    "mean_return": lambda episode: episode.total_reward,
    "mean_length": lambda episode: episode.length,
    "success_rate": lambda episode: episode.success,
}


@gin.configurable(module="t2r.collect")
class SumOfInfo:
    """A metric for `train_online`: an episode's sum of one entry of the environment's `info`.

    Args:
        key: The entry's name. Every step's `info` must have it.
    """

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

    def summary(self) -> tf1.Summary:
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

    def load(self, dumped: bytes) -> None:
        state = json.loads(dumped)
        if state["format_version"] > _FORMAT_VERSION:
            raise CheckpointError(f"'{VARIABLE}' was written by a newer t2r. Upgrade t2r.")
        self.episodes, self.environment_steps = state["episodes"], state["environment_steps"]
        for name, values in self._recent.items():
            values.clear()
            values.extend(state["recent"].get(name, ()))


class TallySaver(Listener):
    """Puts the tally in each checkpoint. Make it before the Saver."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        collections = [tf1.GraphKeys.GLOBAL_VARIABLES, RUN_STATE]
        variable = tf1.Variable(b"", trainable=False, collections=collections, name=VARIABLE)
        self._dumped = tf1.placeholder(tf.string, [])
        self._assign = variable.assign(self._dumped, read_value=False)

    def before_save(self, session: Session, global_step_value: int) -> None:
        session.run(self._assign, {self._dumped: self._tally.dump()})


class TallyHook(Hook):
    """Logs the tally, and writes it as a TensorBoard run whose steps are the environment's."""

    def __init__(self, run: Run, steps: StepHook, tally: Tally) -> None:
        self._run, self._steps, self._tally = run, steps, tally

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        self._events = tf1.summary.FileWriterCache.get(self._run.directory.environment_steps_dir)
        restart = tf1.SessionLog(status=tf1.SessionLog.START)
        self._events.add_session_log(restart, self._tally.environment_steps + 1)
        self._next_line = 0.0

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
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
