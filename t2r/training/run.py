"""What the parts of one `train_eval_model` call share."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from t2r.compat import tf
from t2r.compat.estimator import estimator
from t2r.data import AbstractInputGenerator
from t2r.models import AbstractT2RModel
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
        self, model_fn: Callable[..., Any] | None = None, session_config: Any = None, **params: Any
    ) -> Any:
        """An Estimator whose own summary and logging hooks are off, since t2r brings its own."""

        def call_model_fn(features: Any, labels: Any, mode: str, params: dict[str, Any]) -> Any:
            return (model_fn or self.model.model_fn)(features, labels, mode, self.config, params)

        config = self.config.replace(
            save_summary_steps=None,
            log_step_count_steps=None,
            session_config=session_config or self.config.session_config,
        )
        return estimator.Estimator(call_model_fn, config=config, params=params)

    def build_hooks(self, builders: Iterable[Any] | None, for_estimator: Any) -> list[Any]:
        return [
            hook
            for builder in builders or ()
            for hook in builder.create_hooks(self.model, for_estimator) or ()
        ]


@contextlib.contextmanager
def explaining_input_errors(generator: AbstractInputGenerator) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if "IteratorGetNext" in error.message:
            generator.explain_failure()
        raise
