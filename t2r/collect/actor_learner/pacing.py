"""Online learning in several processes: the trainer's side."""

import math
import time
from collections.abc import Callable

import gin

from t2r import files
from t2r.checkpoints import folder, writing
from t2r.collect.rollout.recording import count_episodes
from t2r.compat import tf1
from t2r.compat.estimator import Estimator
from t2r.compat.types import Hook, RunContext, RunValues
from t2r.errors import ConfigError, require_count, require_positive
from t2r.export import create_default_exporters
from t2r.export.starting import export_checkpoint
from t2r.log import logger
from t2r.models import AbstractT2RModel
from t2r.training import HookBuilder
from t2r.training.signals import Interrupts

_POLL_SECONDS = 0.1
_SILENT_SECONDS = 10.0  # A shorter wait is part of the usual rhythm.


@gin.configurable(module="t2r.collect")
class CollectorHookBuilder(HookBuilder):
    """Makes a trainer export each checkpoint for its collectors, and wait for their episodes.

    Args:
        episode_dir: The store that the collectors add to.
        min_episodes: Training starts once the store has this many.
        steps_per_episode: Each further episode allows this many training steps. With None, the
            trainer never waits again, and may finish on a few episodes.
    """

    def __init__(
        self,
        episode_dir: files.PathLike | None = None,
        min_episodes: int = 1,
        steps_per_episode: float | None = None,
    ) -> None:
        if not episode_dir:
            raise ConfigError(
                "CollectorHookBuilder needs the episode_dir that the collectors add to. With "
                "cem_critic.gin, add: --gin_bindings \"DATA='path'\""
            )
        self._path = files.normalize(episode_dir)
        self._min_episodes = require_count(min_episodes, "CollectorHookBuilder.min_episodes")
        self._steps_per_episode = require_positive(
            math.inf if steps_per_episode is None else steps_per_episode,
            "CollectorHookBuilder.steps_per_episode",
        )

    def create_hooks(self, t2r_model: AbstractT2RModel, estimator: Estimator) -> list[Hook]:
        hook = _Exchange(t2r_model, estimator, self._path, self._episodes_needed)
        # Here, since the input cannot even be built before the store exists.
        if not hook.wait_for(self._min_episodes, patience=0):
            Interrupts.current().take_effect()
        return [hook]

    def _episodes_needed(self, step: int) -> int:
        return self._min_episodes + int(step / self._steps_per_episode)


class _Exchange(Hook):
    def __init__(
        self, model: AbstractT2RModel, estimator: Estimator, path: str, needed: Callable[[int], int]
    ) -> None:
        self._estimator, self._path, self._episodes_needed = estimator, path, needed
        self._exporter = create_default_exporters(model)[0]
        self._exported_step = 0  # Step 0 has random weights.
        self._is_training = False
        self._episodes, self._next_poll = 0, 0.0

    def begin(self) -> None:
        self._step = tf1.train.get_global_step().read_value()

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        self._is_training = True  # The newest checkpoint is now known to be intact.
        needed = self._episodes_needed(run_context.session.run(self._step))
        if not run_context.stop_requested and not self.wait_for(needed, _SILENT_SECONDS):
            run_context.request_stop()

    def wait_for(self, count: int, patience: float) -> bool:
        """Returns false if a signal came first."""
        complain_at = time.monotonic() + patience
        while self._poll() < count:
            if Interrupts.current().pending:
                return False
            if time.monotonic() >= complain_at:
                complain_at = math.inf
                logger.info(
                    "Waiting for %d episodes in %s, which has %d. Is a collector running, and is "
                    "its episodes_per_policy high enough?",
                    count,
                    self._path,
                    self._episodes,
                )
            time.sleep(_POLL_SECONDS)
        return True

    def _poll(self) -> int:
        """Exports go on during a wait, or each side could be waiting for the other."""
        if time.monotonic() >= self._next_poll:
            self._episodes = count_episodes(self._path)
            if self._is_training:
                self._export_newest()
            self._next_poll = time.monotonic() + _POLL_SECONDS
        return self._episodes

    def _export_newest(self) -> None:
        for newest in folder.run_checkpoints(self._estimator.model_dir)[-1:]:
            if newest.step > self._exported_step:
                with writing.held(newest.prefix) as private:
                    if private:
                        export_checkpoint(self._exporter, self._estimator, private)
                self._exported_step = newest.step
