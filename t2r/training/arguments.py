"""Checks `train_eval_model`'s arguments before any work starts, and brings each to one form."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from t2r import files
from t2r.checkpoints.retention import KeepRule
from t2r.config.state import bound_value, call_with_defaults
from t2r.data import AbstractInputGenerator
from t2r.errors import ConfigError, require_instance
from t2r.models import AbstractT2RModel, MultiTaskModel, registered
from t2r.training.distributed import cluster, mirrored, tpu_system
from t2r.training.hooks.builders import HookBuilder


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] * (given is not None)


def hook_builders(given: Any) -> list[HookBuilder]:
    return [
        each
        if hasattr(each, "create_hooks") and not isinstance(each, type)
        else require_instance(each, HookBuilder, "An entry of the hook builders")
        for each in as_list(given)
    ]


def keep_rules(given: Any) -> list[KeepRule]:
    return [
        require_instance(each() if isinstance(each, type) else each, KeepRule, "keep_checkpoints")
        for each in as_list(given)
    ]


def named_generators(given: Any, default_name: str | None) -> dict[str | None, Any]:
    named = given if isinstance(given, Mapping) else {default_name: given} if given else {}
    return {
        name: require_instance(each, AbstractInputGenerator, "input_generator_eval")
        for name, each in named.items()
    }


@contextlib.contextmanager
def _blaming(setting: str) -> Iterator[None]:
    """TensorFlow's classes check their own arguments, and gin marks the errors that they raise."""
    try:
        yield
    except (TypeError, ValueError) as error:
        cause, is_from_gin, _ = str(error).partition("\n  In call to configurable")
        if not is_from_gin:
            raise
        raise ConfigError(f"{setting} is wrong: {cause}") from error


def run_config(model: AbstractT2RModel, model_dir: files.PathLike | None) -> Any:
    cluster.check_tf_config()
    _check_tpu_is_meant(model)
    with _blaming("tf.estimator.RunConfig"):
        config = model.get_tpu_run_config() if model.is_device_tpu else model.get_run_config()
    mirrored.check_strategy(config)
    _check_fit(model, config)
    if not (model_dir or config.model_dir):
        raise ConfigError(
            "A run needs a folder of its own. Pass --model_dir, or model_dir in Python."
        )
    path = files.normalize(model_dir or config.model_dir)
    files.require_checkpoint_path(path)
    if files.exists(path) and not files.is_dir(path):
        raise ConfigError(f"model_dir is {path}, which is a file. Give a folder.")
    return config.replace(
        model_dir=path, session_config=config.session_config or model.get_session_config()
    )


def _check_fit(model: AbstractT2RModel, config: Any) -> None:
    if isinstance(model, MultiTaskModel) and (config.train_distribute or config.num_ps_replicas):
        raise ConfigError(
            "A MultiTaskModel trains in one process, on one device. Unset TF_CONFIG and "
            "tf.estimator.RunConfig.train_distribute."
        )
    if model.is_device_tpu and config.num_ps_replicas:
        raise ConfigError("One process drives a TPU, with no parameter server. Unset TF_CONFIG.")


def _check_tpu_is_meant(model: AbstractT2RModel) -> None:
    is_named = bound_value(registered.TPURunConfig, "master") or bound_value(
        tpu_system.find_tpu, "name"
    )
    if is_named and not model.is_device_tpu:
        raise ConfigError(
            "A TPU is named (--master, --tpu or their bindings), but the model would not use it. "
            f"Set {type(model).__name__}.device_type = 'tpu'."
        )


def count(value: Any, setting: str) -> int | None:
    """Takes 1e6 too, which gin reads as a float."""
    if value is not None and (not isinstance(value, int | float) or value < 1 or value % 1):
        raise ConfigError(f"{setting} is {value!r}; expected a whole number above 0, or None.")
    return None if value is None else int(value)


def eval_spec(steps: Any, throttle_secs: Any) -> Any:
    """The bindings of `tf.estimator.EvalSpec` win over these."""
    steps = count(steps, "eval_steps")
    with _blaming("tf.estimator.EvalSpec or eval_throttle_secs"):
        return call_with_defaults(
            registered.EvalSpec,
            input_fn=lambda: None,
            steps=steps,
            throttle_secs=throttle_secs or 0,
            start_delay_secs=0,
        )
