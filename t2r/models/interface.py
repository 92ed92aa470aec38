"""The methods that `model_fn` calls on a model, which are the ones that its author writes."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from t2r.compat import tf, tf1
from t2r.compat.estimator import Params, RunConfig, Tensors, estimator
from t2r.compat.keras import Metric
from t2r.compat.types import Hook, Optimizer, Runnable, Scaffold
from t2r.preprocessors import AbstractPreprocessor
from t2r.specs import TensorSpecStruct
from t2r.specs.struct import Structure

Outputs: TypeAlias = Tensors | tf.Tensor | tuple[tf.Tensor, ...]  # The tuple is a named one.
NetworkResult: TypeAlias = Outputs | tuple[Outputs, Sequence[Runnable]]
Loss: TypeAlias = tf.Tensor | tuple[tf.Tensor, object]
Metrics: TypeAlias = Mapping[str, "tuple[tf.Tensor, Runnable] | Metric"]
Predictions: TypeAlias = Tensors | tuple[Tensors, Mapping[str, estimator.export.ExportOutput]]


class ModelInterface(abc.ABC):
    """What the steps of `model_fn` need from a model. Subclass `AbstractT2RModel`, not this.

    `inference_outputs` and `train_outputs` are whatever the model's own methods returned, so
    their types are left for each subclass to state.
    """

    # A subclass of Tensor2Robot's base class sets these, most often in `create_optimizer`.
    _scaffold_fn: Callable[[], Scaffold] = Scaffold
    _sync_replicas_optimizer: tf1.train.SyncReplicasOptimizer | None = None

    # What a subclass must supply.

    @abc.abstractmethod
    def get_feature_specification(self, mode: str) -> Structure:
        """Returns the specs of the network's inputs, without the batch dimension."""

    @abc.abstractmethod
    def get_label_specification(self, mode: str) -> Structure:
        """Returns the specs of the labels, which only the loss and the metrics need."""

    @abc.abstractmethod
    def inference_network_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct | None,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> NetworkResult:
        """Builds the network. Returns its outputs, or (outputs, update_ops).

        `labels` is None in PREDICT.
        """

    @abc.abstractmethod
    def model_train_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: Any,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> Loss:
        """Returns a scalar loss, or (loss, train_outputs). Regularisers are not added for you."""

    # What a subclass may override.

    def model_eval_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: Any,
        train_loss: tf.Tensor,
        train_outputs: Any,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> Metrics | None:
        """Returns `tf.compat.v1.metrics` by name. The loss is always reported."""
        return None

    def add_summaries(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: Any,
        train_loss: tf.Tensor,
        train_outputs: Any,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> None:
        """Adds `tf.compat.v1.summary` ops. Called in TRAIN and EVAL, if `use_summaries` is true."""
        return

    def use_summaries(self, params: Params | None = None) -> bool:
        """Whether to write summaries: yes, unless `params['use_summaries']` is false."""
        return bool((params or {}).get("use_summaries", True))

    def get_eval_hooks(
        self, config: RunConfig | None, params: Params | None
    ) -> Sequence[Hook] | None:
        """Returns session hooks to run during evaluation."""
        return []

    def create_export_outputs_fn(
        self,
        features: TensorSpecStruct,
        inference_outputs: Any,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> Predictions:
        """Chooses what an export returns; by default all of the network's outputs.

        Returns predictions (a dict of tensors), or (predictions, export_outputs).
        """
        if tf.is_tensor(inference_outputs):
            return {"output": inference_outputs}
        return getattr(inference_outputs, "_asdict", lambda: inference_outputs)()

    def scaffold_fn(self) -> Scaffold | None:
        """Returns the Scaffold that initialises and saves the variables.

        It is called last in every mode. A Saver that it registers decides what checkpoints hold.
        """
        return tf1.train.Scaffold()

    # What `AbstractT2RModel` supplies from its settings.

    @property
    @abc.abstractmethod
    def preprocessor(self) -> AbstractPreprocessor: ...

    @property
    @abc.abstractmethod
    def use_sync_replicas_optimizer(self) -> bool: ...

    @property
    @abc.abstractmethod
    def use_avg_model_params(self) -> bool: ...

    @property
    @abc.abstractmethod
    def average_decay(self) -> float: ...

    @abc.abstractmethod
    def create_optimizer(self, params: Params | None) -> Optimizer: ...

    @abc.abstractmethod
    def create_train_op(
        self, loss: tf.Tensor, optimizer: Optimizer, update_ops: list[Runnable], train_outputs: Any
    ) -> Runnable: ...

    @abc.abstractmethod
    def maybe_init_from_checkpoint(self) -> None: ...
