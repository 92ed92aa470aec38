"""Randomness that follows from the seed and the step, so that a resumed run repeats it."""

from t2r.numerics.seeds import random_normal, random_uniform, step_seed

__all__ = ["random_normal", "random_uniform", "step_seed"]
