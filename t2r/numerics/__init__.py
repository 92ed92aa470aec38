"""Running statistics, and randomness that follows from the seed and the step."""

from t2r.numerics.numpy_statistics import NumpyRunningStatistics
from t2r.numerics.seeds import random_normal, random_uniform, step_seed
from t2r.numerics.statistics import RunningStatistics

__all__ = [
    "NumpyRunningStatistics",
    "RunningStatistics",
    "random_normal",
    "random_uniform",
    "step_seed",
]
