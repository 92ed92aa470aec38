"""Runs a model on the Estimator: training, evaluation and exports in one run directory."""

from t2r.training.evaluation import Evaluator
from t2r.training.hook_builders import AsyncExportHookBuilder, HookBuilder
from t2r.training.speed import TrainingSpeed
from t2r.training.train_eval import train_eval_model

__all__ = [
    "AsyncExportHookBuilder",
    "Evaluator",
    "HookBuilder",
    "TrainingSpeed",
    "train_eval_model",
]
