"""Ordinary TensorFlow checkpoints: finding, verifying, writing, keeping and starting from them."""

from t2r.checkpoints.eager import restore_variables, save_variables
from t2r.checkpoints.retention import KeepBest, KeepEvery, KeepLast
from t2r.checkpoints.saver import gin_configurable_saver
from t2r.checkpoints.warm_start import default_init_from_checkpoint_fn

__all__ = [
    "KeepBest",
    "KeepEvery",
    "KeepLast",
    "default_init_from_checkpoint_fn",
    "gin_configurable_saver",
    "restore_variables",
    "save_variables",
]
