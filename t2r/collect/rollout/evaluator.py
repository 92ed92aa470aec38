"""Rollouts as an evaluation during training."""

import os
from collections.abc import Callable
from typing import Any

import gin

from t2r.collect.envs.making import Environment, open_environment
from t2r.collect.rollout.actors import fit_policy
from t2r.collect.rollout.episodes import MAX_STEPS
from t2r.collect.rollout.scores import score_policy
from t2r.collect.rollout.video import Video, check_filming
from t2r.errors import require_counts
from t2r.models import AbstractT2RModel
from t2r.models.multi_task.graphs import TaskModel
from t2r.serving import CheckpointPredictor
from t2r.training import Evaluator


@gin.configurable(module="t2r.collect")
class RolloutEvaluator(Evaluator):
    """Gives each checkpoint a `success_rate`, `mean_return` and `mean_length`.

    Every checkpoint gets the same starts. They are neither those of `t2r collect` nor those of
    `t2r rollout`, which therefore stays a fair test of the checkpoint that these have picked.

    Args:
        env: An environment's id, or a function that makes one.
        episodes: For each checkpoint.
        seed: Picks the starts.
        max_steps: Cuts a longer episode short.
        video_episodes: How many to film, into `eval_NAME/rollout-STEP.mp4`.
        name: The results go to `eval_NAME/`, or a task's to `eval_TASK_NAME/`.
    """

    def __init__(
        self,
        env: Environment | None = None,
        episodes: int = 20,
        seed: int = 0,
        max_steps: int = MAX_STEPS,
        video_episodes: int = 0,
        name: str = "rollout",
    ) -> None:
        require_counts("RolloutEvaluator", episodes=episodes, max_steps=max_steps)
        require_counts("RolloutEvaluator", video_episodes=video_episodes or 1)
        self._env, self._episodes, self._seed = env, episodes, seed
        self._max_steps, self._video_episodes = max_steps, video_episodes
        self.name = name

    def check(self, t2r_model: AbstractT2RModel) -> None:
        with self._open() as env, CheckpointPredictor(t2r_model) as predictor:
            predictor.init_randomly()
            task = t2r_model.name if isinstance(t2r_model, TaskModel) else None
            fit_policy(predictor, env, f"The task '{task}'" if task else type(t2r_model).__name__)
            if self._video_episodes:
                check_filming(env)

    def evaluate(
        self,
        t2r_model: AbstractT2RModel,
        checkpoint: str,
        output_dir: str,
        should_stop: Callable[[], bool],
    ) -> dict[str, float]:
        with self._open() as env, CheckpointPredictor(t2r_model, checkpoint) as predictor:
            predictor.restore()
            film = os.path.join(output_dir, f"rollout-{predictor.global_step}.mp4")
            score = score_policy(
                env,
                fit_policy(predictor, env, checkpoint),
                self._episodes,
                self._seed,
                purpose="evaluate",
                max_steps=self._max_steps,
                video=Video(film, self._video_episodes) if self._video_episodes else None,
                should_stop=should_stop,
            )
        return score.metrics()

    def _open(self) -> Any:
        return open_environment(self._env, "RolloutEvaluator.env", bool(self._video_episodes))
