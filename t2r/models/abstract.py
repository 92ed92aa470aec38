"""The class that every model derives from."""

import abc
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gin

from t2r.checkpoints import default_init_from_checkpoint_fn
from t2r.compat import PREDICT, TRAIN, tf, tf1
from t2r.config.state import bound_value, bound_values, call_with_defaults
from t2r.errors import ConfigError
from t2r.models import modes, registered
from t2r.models.optim import train_op
from t2r.models.optim.optimizers import create_adam_optimizer
from t2r.preprocessors import AbstractPreprocessor, NoOpPreprocessor

Params = dict[str, Any] | None
InitFn = Callable[[], Any]


@gin.configurable(module="t2r.models")
class AbstractT2RModel(abc.ABC):
    """Specs, a network and a loss, from which `model_fn` builds the graph of each mode.

    The methods are called once for each graph, so create layers and variables inside them.

    Args:
        preprocessor_cls: Turns stored tensors into the model's. By default they are the same.
        create_optimizer_fn: Returns a `tf.compat.v1.train.Optimizer`. By default Adam at 1e-3.
        device_type: 'cpu', 'gpu' or 'tpu'. With the first two, TensorFlow places the ops.
        summarize_gradients: Whether to write each gradient's histogram and norm.
        use_sync_replicas_optimizer: Whether a cluster's workers take each step together.
        use_avg_model_params: Whether to evaluate and export a moving average of the weights.
        init_from_checkpoint_fn: Sets up the warm start; a list of functions for several sources.
            By default `default_init_from_checkpoint_fn`, if its checkpoint is bound.
        average_decay: The decay of the moving average.
    """

    def __init__(
        self,
        preprocessor_cls: Callable[..., AbstractPreprocessor] | None = None,
        create_optimizer_fn: Callable[..., Any] | None = None,
        device_type: str = "cpu",
        summarize_gradients: bool = False,
        use_sync_replicas_optimizer: bool = False,
        use_avg_model_params: bool = False,
        init_from_checkpoint_fn: InitFn | Sequence[InitFn] | None = None,
        average_decay: float = 0.999,
    ) -> None:
        if device_type not in ("cpu", "gpu", "tpu"):
            raise ConfigError(f"device_type is {device_type!r}; expected 'cpu', 'gpu' or 'tpu'.")
        if not 0 <= average_decay < 1:
            raise ConfigError(f"average_decay is {average_decay}; expected 0 or more, and under 1.")
        init_fns = tf.nest.flatten(init_from_checkpoint_fn or [])
        _require_callables(
            preprocessor_cls=[preprocessor_cls],
            create_optimizer_fn=[create_optimizer_fn],
            init_from_checkpoint_fn=init_fns,
        )
        self._preprocessor_cls = preprocessor_cls
        self._create_optimizer_fn = create_optimizer_fn or create_adam_optimizer
        self._device_type = device_type
        self._summarize_gradients = summarize_gradients
        self._use_sync_replicas_optimizer = use_sync_replicas_optimizer
        self._use_avg_model_params = use_avg_model_params
        self._init_from_checkpoint_fns = init_fns
        self._average_decay = average_decay

    device_type = property(lambda self: self._device_type)
    is_device_tpu = property(lambda self: self.device_type == "tpu")
    use_sync_replicas_optimizer = property(lambda self: self._use_sync_replicas_optimizer)
    use_avg_model_params = property(lambda self: self._use_avg_model_params)
    average_decay = property(lambda self: self._average_decay)

    def model_fn(
        self, features: Any, labels: Any, mode: str, config: Any = None, params: Params = None
    ) -> Any:
        """Builds the graph of `mode`, for an Estimator."""
        call = modes.check_inputs(self, features, labels, mode, config, params)
        network = modes.run_network(call)
        if mode == PREDICT:
            return modes.predict_spec(call, network)
        if mode == TRAIN:
            return modes.train_spec(call, network)
        return modes.eval_spec(call, network)

    # What a subclass supplies.

    @abc.abstractmethod
    def get_feature_specification(self, mode: str) -> Any:
        """The specs of the network's inputs, without the batch dimension."""

    @abc.abstractmethod
    def get_label_specification(self, mode: str) -> Any:
        """The specs of what the loss needs besides."""

    @abc.abstractmethod
    def inference_network_fn(
        self, features: Any, labels: Any, mode: str, config: Any = None, params: Params = None
    ) -> Any:
        """Returns outputs, or (outputs, update_ops). `labels` is None in PREDICT."""

    @abc.abstractmethod
    def model_train_fn(
        self,
        features: Any,
        labels: Any,
        inference_outputs: Any,
        mode: str,
        config: Any = None,
        params: Params = None,
    ) -> Any:
        """Returns a scalar loss, or (loss, train_outputs). Regularisers are not added for you."""

    # What it may override.

    def model_eval_fn(
        self,
        features: Any,
        labels: Any,
        inference_outputs: Any,
        train_loss: tf.Tensor,
        train_outputs: Any,
        mode: str,
        config: Any = None,
        params: Params = None,
    ) -> dict[str, Any] | None:
        """Returns `tf.compat.v1.metrics` by name. The loss is always reported."""
        return None

    def add_summaries(
        self,
        features: Any,
        labels: Any,
        inference_outputs: Any,
        train_loss: tf.Tensor,
        train_outputs: Any,
        mode: str,
        config: Any = None,
        params: Params = None,
    ) -> None:
        """Calls `tf.compat.v1.summary` functions, in TRAIN and EVAL, if `use_summaries` is true."""
        return

    def use_summaries(self, params: Params = None) -> bool:
        return bool((params or {}).get("use_summaries", True))

    def get_eval_hooks(self, config: Any, params: Params) -> list[Any]:
        return []

    def create_export_outputs_fn(
        self,
        features: Any,
        inference_outputs: Any,
        mode: str,
        config: Any = None,
        params: Params = None,
    ) -> Any:
        """Returns predictions (a dict of tensors), or (predictions, export_outputs)."""
        if tf.is_tensor(inference_outputs):
            return {"output": inference_outputs}
        return getattr(inference_outputs, "_asdict", lambda: inference_outputs)()

    def create_optimizer(self, params: Params = None) -> Any:
        create = self._create_optimizer_fn
        parameter = inspect.signature(create).parameters.get("use_summaries")
        wanted = self.use_summaries(params)
        # Left alone where its default is right, since a binding in another scope may apply.
        if parameter is None or parameter.default is wanted:
            return create()
        return call_with_defaults(create, use_summaries=wanted)

    def create_train_op(
        self,
        loss: tf.Tensor,
        optimizer: Any,
        update_ops: Sequence[Any] | None = None,
        train_outputs: Any = None,
        filter_trainables_fn: Any = None,
        **kwargs: Any,
    ) -> Any:
        """One training step. `kwargs` are those of the gin configurable `create_train_op`."""
        if filter_trainables_fn is not None:
            kwargs["filter_trainables_fn"] = filter_trainables_fn
        if self._summarize_gradients:
            kwargs.setdefault("summarize_gradients", True)
        return train_op.create_train_op(loss, optimizer, update_ops, **kwargs)

    def maybe_init_from_checkpoint(self) -> None:
        """Sets up the warm start. Called in TRAIN, while the run has no checkpoint."""
        for init_fn in self._init_from_checkpoint_fns:
            init_fn()
        if not self._init_from_checkpoint_fns and bound_value(
            default_init_from_checkpoint_fn, "checkpoint"
        ):
            default_init_from_checkpoint_fn()

    def scaffold_fn(self) -> tf1.train.Scaffold:
        """Called last in every mode. A Saver that it registers decides what checkpoints hold."""
        return tf1.train.Scaffold()

    def get_session_config(self) -> tf1.ConfigProto | None:
        return None

    def get_run_config(self) -> Any:
        return call_with_defaults(registered.RunConfig, session_config=self.get_session_config())

    def get_tpu_run_config(self) -> Any:
        """The TPU run config, which inherits the bindings of `tf.estimator.RunConfig`."""
        defaults = {
            "session_config": self.get_session_config(),
            "tpu_config": registered.TPUConfig(),
        }
        return call_with_defaults(
            registered.TPURunConfig, **defaults | bound_values(registered.RunConfig)
        )

    @property
    def default_preprocessor_cls(self) -> Callable[..., AbstractPreprocessor]:
        return NoOpPreprocessor

    @property
    def preprocessor(self) -> AbstractPreprocessor:
        return (self._preprocessor_cls or self.default_preprocessor_cls)(
            model_feature_specification_fn=self.get_feature_specification,
            model_label_specification_fn=self.get_label_specification,
            is_model_device_tpu=self.is_device_tpu,
        )


def _require_callables(**arguments: Sequence[Any]) -> None:
    for name, values in arguments.items():
        for value in values:
            if value is not None and not callable(value):
                raise ConfigError(
                    f"{name} is {value!r}; expected a function or a class. In gin, write @name "
                    "without parentheses."
                )
