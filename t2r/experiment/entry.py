"""Which function `t2r train` runs."""

from collections.abc import Callable
from typing import Any

from t2r.training import train_eval_model


def entry_point() -> Callable[..., Any]:
    """The configurable that the loaded config drives. It takes `t2r_model` and `model_dir`."""
    return train_eval_model
