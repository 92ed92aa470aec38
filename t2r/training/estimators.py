"""Makes the Estimator that suits a run's device, and explains its input's failures."""

import contextlib
from collections.abc import Callable, Iterator

import gin

from t2r.compat import tf
from t2r.compat.estimator import Estimator, EstimatorSpec, Params, RunConfig, Tensors
from t2r.compat.messages import is_from_the_input
from t2r.compat.tpu import without_master
from t2r.compat.types import SessionConfig
from t2r.data import AbstractInputGenerator
from t2r.models.plain import completing
from t2r.training.distributed.tpu_system import create_tpu_estimator
from t2r.training.run import Run

ModelFn = Callable[[Tensors, Tensors, str, RunConfig, Params], EstimatorSpec]


def create_estimator(
    run: Run,
    model_fn: ModelFn,
    params: Params,
    session_config: SessionConfig | None = None,
    on_tpu: bool = False,
) -> Estimator:
    """An Estimator whose own summary and logging hooks are off, since t2r brings its own."""
    scope = gin.current_scope()  # Each replica of a strategy has a thread, and so its own.

    def call_model_fn(
        features: Tensors, labels: Tensors, mode: str, params: Params
    ) -> EstimatorSpec:
        with gin.config_scope(scope):
            spec = model_fn(features, labels, mode, run.config, params)
        return spec if run.model.is_device_tpu else completing.as_estimator_spec(spec)

    config = run.config.replace(
        save_summary_steps=None,
        log_step_count_steps=None,
        session_config=session_config or run.config.session_config,
    )
    if not run.model.is_device_tpu:
        return Estimator(call_model_fn, config=config, params=params)
    if on_tpu:
        return create_tpu_estimator(call_model_fn, config, params)
    return create_tpu_estimator(call_model_fn, without_master(config), params, use_tpu=False)


@contextlib.contextmanager
def explaining_input_errors(*generators: AbstractInputGenerator) -> Iterator[None]:
    """An input op does not say which record it failed on, so the generators look for it."""
    try:
        yield
    except tf.errors.OpError as error:
        if is_from_the_input(error):
            for generator in generators:
                generator.explain_failure()
        raise
