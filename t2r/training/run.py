"""What the parts of one `train_eval_model` call share."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gin

from t2r.compat import tf
from t2r.compat.estimator import estimator
from t2r.compat.tpu import without_master
from t2r.data import AbstractInputGenerator
from t2r.models import AbstractT2RModel
from t2r.training.distributed.tpu_system import create_tpu_estimator
from t2r.training.signals import Interrupts


@dataclasses.dataclass(frozen=True)
class Run:
    model: AbstractT2RModel
    config: Any  # The run config, with its model_dir.
    max_steps: int | None
    interrupts: Interrupts

    @property
    def model_dir(self) -> str:
        return self.config.model_dir

    @property
    def in_cluster(self) -> bool:
        return bool(self.config.num_ps_replicas)

    def is_last(self, step: int) -> bool:
        return self.max_steps is not None and step >= self.max_steps

    def estimator(
        self,
        model_fn: Callable[..., Any] | None = None,
        session_config: Any = None,
        on_tpu: bool = False,
        **params: Any,
    ) -> Any:
        """An Estimator whose own summary and logging hooks are off, since t2r brings its own."""
        scope = gin.current_scope()  # Each replica of a strategy has a thread, and so its own.
        build = model_fn or self.model.model_fn

        def call_model_fn(features: Any, labels: Any, mode: str, params: dict[str, Any]) -> Any:
            with gin.config_scope(scope):
                return build(features, labels, mode, self.config, params)

        config = self.config.replace(
            save_summary_steps=None,
            log_step_count_steps=None,
            session_config=session_config or self.config.session_config,
        )
        if not self.model.is_device_tpu:
            return estimator.Estimator(call_model_fn, config=config, params=params)
        if on_tpu:
            return create_tpu_estimator(call_model_fn, config, params)
        return create_tpu_estimator(call_model_fn, without_master(config), params, use_tpu=False)

    def build_hooks(self, builders: Iterable[Any] | None, for_estimator: Any) -> list[Any]:
        return [
            hook
            for builder in builders or ()
            for hook in builder.create_hooks(self.model, for_estimator) or ()
        ]


@contextlib.contextmanager
def explaining_input_errors(*generators: AbstractInputGenerator) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        for generator in generators if "IteratorGetNext" in error.message else ():
            generator.explain_failure()
        raise
