"""Which function `t2r train` runs."""

from collections.abc import Callable

import gin

from t2r.collect import collect_eval_loop, train_online
from t2r.config import porting
from t2r.config.state import bound_parameters
from t2r.errors import ConfigError
from t2r.legacy.adapters.train_eval import SELECTOR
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
    if porting.is_tensor2robot_config():
        return _for_tensor2robot(named)
    if len(named) > 1:
        first, *others = (name.rpartition(".")[2] for name in named)
        raise ConfigError(
            f"The config sets parameters of {first} and of {' and '.join(others)}, and only one "
            f"can run. Remove those that are not meant, or choose: entry_point.function = @{first}"
        )
    return _ENTRY_POINTS[named[0]] if named else train_eval_model


def _for_tensor2robot(named: list[str]) -> Callable[..., Outcome]:
    if named:
        raise ConfigError(
            f"The config imports Tensor2Robot, so the settings of {named[0]} do not apply. Set "
            "those of train_eval_model, written with no module."
        )
    if not bound_parameters(SELECTOR):
        raise ConfigError(
            "This Tensor2Robot config does not set train_eval_model.t2r_model, so there is nothing "
            "to train. Run one for collecting with: t2r run --tf1 bin/run_collect_eval.py"
        )
    return gin.get_configurable(SELECTOR)
