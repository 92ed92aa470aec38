"""Models whose loss and metrics are given, so that a subclass supplies specs and one function."""

import abc
import enum
from collections.abc import Mapping
from typing import Any, TypeAlias

import gin

from t2r.compat import tf, tf1
from t2r.compat.estimator import Params, RunConfig
from t2r.errors import ModelError
from t2r.models.abstract import AbstractT2RModel
from t2r.models.interface import Loss, Metrics, NetworkResult, Predictions
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct
from t2r.specs.struct import Structure

# `tf.compat.v1.AUTO_REUSE`, or what else `variable_scope` takes.
Reuse: TypeAlias = enum.Enum | bool | None


class _OneOutputModel(AbstractT2RModel):
    """Compares one output of the network with one label."""

    _function: str
    _output: str
    _label: str

    @abc.abstractmethod
    def loss_fn(
        self,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        mode: str,
        params: Params | None = None,
    ) -> tf.Tensor: ...

    def inference_network_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct | None,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> NetworkResult:
        result = getattr(self, self._function)(
            features=features,
            scope=self._function,
            mode=mode,
            config=config,
            params=params,
            reuse=tf1.AUTO_REUSE,
        )
        outputs, update_ops = result if type(result) is tuple and len(result) == 2 else (result, [])
        if tf.is_tensor(outputs):
            outputs = {self._output: outputs}
        if not isinstance(outputs, Mapping) or self._output not in outputs:
            found = list(outputs) if isinstance(outputs, Mapping) else type(outputs).__name__
            raise ModelError(
                f"{type(self).__name__}.{self._function} returned {found}; expected a tensor, or "
                f"a dict with the key '{self._output}'."
            )
        return (outputs, update_ops) if update_ops else outputs

    def model_train_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> Loss:
        loss = self.loss_fn(labels, inference_outputs, mode, params)
        penalties = tf1.losses.get_regularization_losses()
        return loss + tf.add_n(penalties) if penalties else loss

    def create_export_outputs_fn(
        self,
        features: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> Predictions:
        return {self._output: inference_outputs[self._output]}

    def _label_and_output(
        self, labels: TensorSpecStruct, outputs: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        if self._label not in list(labels) and len(labels) != 1:
            raise ModelError(
                f"{type(self).__name__} has the labels {list(labels)}; expected one, or one named "
                f"'{self._label}'. Override loss_fn and model_eval_fn to use others."
            )
        output = outputs[self._output]
        label = labels[self._label if self._label in list(labels) else next(iter(labels))]
        label = tf.cast(label, output.dtype)
        may_be_column = {label.shape.rank, output.shape.rank} == {1, 2}  # As (n,) and (n, 1) are.
        if may_be_column and label.shape[1:].num_elements() == output.shape[1:].num_elements():
            label = tf.reshape(label, tf.shape(output))
        if not label.shape.is_compatible_with(output.shape):  # Broadcasting would hide this.
            raise ModelError(
                f"'{self._output}' has shape {output.shape}, and its label {label.shape}."
            )
        return label, output


class _SquaredErrorModel(_OneOutputModel):
    def loss_fn(
        self,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        mode: str,
        params: Params | None = None,
    ) -> tf.Tensor:
        """The mean squared error."""
        return tf.reduce_mean(
            tf.math.squared_difference(*self._label_and_output(labels, inference_outputs))
        )

    def model_eval_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        *_: Any,
        **__: Any,
    ) -> Metrics | None:
        if type(self).loss_fn is not _SquaredErrorModel.loss_fn:
            return None  # The output may be something other than the label's estimate.
        return {
            "mse": tf1.metrics.mean_squared_error(
                *self._label_and_output(labels, inference_outputs)
            )
        }


@gin.configurable(module="t2r.models")
class RegressionModel(_SquaredErrorModel):
    """A base class for regression. A subclass supplies the specs and the network, `a_func`.

    The loss is the squared error between the output 'inference_output' and the label 'target'. If
    there is only one label, it may have any key.

    Args:
        action_size: The size of the output, for a subclass to read as `self._action_size`. t2r
            itself does not use it.
    """

    _function, _output, _label = "a_func", "inference_output", "target"

    def __init__(self, action_size: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._action_size = action_size

    @abc.abstractmethod
    def a_func(
        self,
        features: TensorSpecStruct,
        scope: str,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
        reuse: Reuse = tf1.AUTO_REUSE,
    ) -> NetworkResult:
        """Returns the prediction, or a dict that has it under 'inference_output'."""


@gin.configurable(module="t2r.models")
class ClassificationModel(_OneOutputModel):
    """A base class for yes-or-no labels. A subclass supplies the specs and the network, `a_func`.

    The loss is the log loss between the probabilities 'a_predicted' and the label 'classes', which
    is 0 or 1. If there is only one label, it may have any key.
    """

    _function, _output, _label = "a_func", "a_predicted", "classes"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @abc.abstractmethod
    def a_func(
        self,
        features: TensorSpecStruct,
        scope: str,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
        reuse: Reuse = tf1.AUTO_REUSE,
    ) -> NetworkResult:
        """Returns probabilities, or a dict that has them under 'a_predicted'."""

    def loss_fn(
        self,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        mode: str,
        params: Params | None = None,
    ) -> tf.Tensor:
        """The log loss."""
        label, output = self._label_and_output(labels, inference_outputs)
        return tf1.losses.log_loss(label, output, loss_collection=None)

    def model_eval_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        *_: Any,
        **__: Any,
    ) -> Metrics | None:
        label, output = (each > 0.5 for each in self._label_and_output(labels, inference_outputs))
        return {
            name: getattr(tf1.metrics, name)(label, output)
            for name in ("accuracy", "precision", "recall")
        }


@gin.configurable(module="t2r.models")
class CriticModel(_SquaredErrorModel):
    """A base class for a network that scores an action in a state.

    A subclass supplies the network, `q_func`, and either `get_feature_specification` or both of
    `get_state_specification` and `get_action_specification`. The loss is the squared error between
    the output 'q_predicted' and the label 'reward'.
    """

    _function, _output, _label = "q_func", "q_predicted", "reward"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @abc.abstractmethod
    def q_func(
        self,
        features: TensorSpecStruct,
        scope: str,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
        reuse: Reuse = tf1.AUTO_REUSE,
    ) -> NetworkResult:
        """Returns each action's value, or a dict that has it under 'q_predicted'."""

    def get_state_specification(self) -> Structure | ExtendedTensorSpec:
        """Returns the spec, or the specs, of `features.state`."""
        raise ModelError(f"{type(self).__name__} must supply get_state_specification.")

    def get_action_specification(self) -> Structure | ExtendedTensorSpec:
        """Returns the spec, or the specs, of `features.action`."""
        raise ModelError(f"{type(self).__name__} must supply get_action_specification.")

    def get_feature_specification(self, mode: str) -> Structure:
        return TensorSpecStruct(
            state=self.get_state_specification(), action=self.get_action_specification()
        )

    def get_label_specification(self, mode: str) -> Structure:
        return TensorSpecStruct(reward=ExtendedTensorSpec((1,), tf.float32, "reward"))
