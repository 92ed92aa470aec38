"""Environments, rollouts, and the loops that learn from what a policy collects."""

from t2r.collect.collector import collect_eval_loop
from t2r.collect.environments import make_environment
from t2r.collect.episodes import Episode, run_episodes
from t2r.collect.evaluator import RolloutEvaluator
from t2r.collect.online import train_online
from t2r.collect.pacing import CollectorHookBuilder
from t2r.collect.tally import SumOfInfo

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
