"""Which function `t2r train` runs."""

from collections.abc import Callable

import gin

from t2r.collect import collect_eval_loop, train_online
from t2r.errors import ConfigError
from t2r.training import train_eval_model
from t2r.training.outcome import Outcome

_ENTRY_POINTS = {
    "t2r.training.train_eval_model": train_eval_model,
    "t2r.collect.train_online": train_online,
    "t2r.collect.collect_eval_loop": collect_eval_loop,
}


@gin.configurable(module="t2r.experiment")
def entry_point(function: Callable[..., Outcome] | None = None) -> Callable[..., Outcome]:
    """Chooses the function that `t2r train` runs.

    Args:
        function: A configurable that takes `t2r_model` and `model_dir`. By default, whichever of
            `train_eval_model`, `train_online` and `collect_eval_loop` the config binds.
    """
    if function is not None:
        if not callable(function):
            raise ConfigError(f"entry_point.function is {function!r}. Write @name, with no ().")
        return function
    named = [name for name in _ENTRY_POINTS if gin.get_bindings(name, resolve_references=False)]
    if len(named) > 1:
        first, *others = (name.rpartition(".")[2] for name in named)
        raise ConfigError(
            f"The config sets parameters of {first} and of {' and '.join(others)}, and only one "
            f"can run. Remove those that are not meant, or choose: entry_point.function = @{first}"
        )
    return _ENTRY_POINTS[named[0]] if named else train_eval_model
