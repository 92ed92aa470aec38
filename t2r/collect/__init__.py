"""Environments, rollouts, and the loops that learn from what a policy collects."""

from t2r.collect.actor_learner.collector import collect_eval_loop
from t2r.collect.actor_learner.pacing import CollectorHookBuilder
from t2r.collect.envs.making import make_environment
from t2r.collect.online.tally import SumOfInfo
from t2r.collect.online.train import train_online
from t2r.collect.rollout.episodes import Episode, run_episodes
from t2r.collect.rollout.evaluator import RolloutEvaluator

__all__ = [
    "CollectorHookBuilder",
    "Episode",
    "RolloutEvaluator",
    "SumOfInfo",
    "collect_eval_loop",
    "make_environment",
    "run_episodes",
    "train_online",
]
