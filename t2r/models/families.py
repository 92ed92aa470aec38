"""Models whose loss and metrics are given, so that a subclass supplies specs and one function."""

import abc
import enum
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gin

from t2r.compat import PREDICT, tf, tf1
from t2r.compat.estimator import Params, RunConfig
from t2r.compat.graphs import unused_penalties
from t2r.errors import ModelError, require_count
from t2r.models.abstract import AbstractT2RModel
from t2r.models.interface import Loss, Metrics, NetworkResult, Predictions
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct, copy_tensorspec
from t2r.specs.struct import Structure

# `tf.compat.v1.AUTO_REUSE`, or what else `variable_scope` takes.
Reuse: TypeAlias = enum.Enum | bool | None
LossFunction: TypeAlias = Callable[..., tf.Tensor]  # Takes `labels` and `predictions` by name.


def _takes(method: Callable[..., object], *args: object, **kwargs: object) -> bool:
    try:
        inspect.signature(method).bind_partial(*args, **kwargs)
    except TypeError:
        return False
    return True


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
        network = getattr(self, self._function)
        reuse = {"reuse": tf1.AUTO_REUSE} if _takes(network, reuse=None) else {}
        result = network(
            features=features,
            scope=self._function,
            mode=mode,
            config=config,
            params=params,
            **reuse,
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
        loss = self._call_loss_fn(features, labels, inference_outputs, mode, params)
        own = loss[0] if isinstance(loss, tuple) else loss
        if not tf.is_tensor(own):
            return loss  # The caller says what is wrong with it.
        penalties = unused_penalties(tf1.losses.get_regularization_losses(), own)
        total = own + tf.add_n(penalties) if penalties else own
        return (total, *loss[1:]) if isinstance(loss, tuple) else total

    def _call_loss_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        outputs: dict[str, tf.Tensor],
        mode: str,
        params: Params | None,
    ) -> Loss:
        """An override may have Tensor2Robot's signature for a critic or a classifier."""
        loss_fn: Callable[..., Loss] = self.loss_fn
        if next(iter(inspect.signature(loss_fn).parameters), None) != "features":
            if _takes(loss_fn, labels, outputs, mode, params):
                return loss_fn(labels, outputs, mode, params)
            if not _takes(loss_fn, features, labels, outputs):
                return loss_fn(labels, outputs)
            if not isinstance(self, CriticModel):
                return loss_fn(labels, outputs, mode)
        return loss_fn(features, labels, outputs)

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
        if type(self).loss_fn not in (_SquaredErrorModel.loss_fn, CriticModel.loss_fn):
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

    Args:
        loss_function: Another loss: a function of `labels` and `predictions`, such as those of
            `tf.compat.v1.losses`.
    """

    _function, _output, _label = "a_func", "a_predicted", "classes"
    _loss_function: LossFunction = staticmethod(tf1.losses.log_loss)

    def __init__(self, loss_function: LossFunction | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if loss_function is not None:
            self._loss_function = loss_function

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
        mode: str | None = None,
        params: Params | None = None,
    ) -> tf.Tensor:
        """The log loss. Without `mode`, as Tensor2Robot calls it, it joins `tf.losses` too."""
        label, output = self._label_and_output(labels, inference_outputs)
        if mode is None or self._loss_function is not ClassificationModel._loss_function:
            return self._loss_function(labels=label, predictions=output)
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

    Args:
        loss_function: Another loss: a function of `labels` and `predictions`, such as those of
            `tf.compat.v1.losses`.
        action_batch_size: If given, the action specs get a leading dimension of this size in
            PREDICT, so that `q_func` can score that many actions for each state.
    """

    _function, _output, _label = "q_func", "q_predicted", "reward"
    _loss_function: LossFunction = staticmethod(tf1.losses.mean_squared_error)
    _action_batch_size: int | None = None
    _tile_actions_for_predict = False

    def __init__(
        self,
        loss_function: LossFunction | None = None,
        action_batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if loss_function is not None:
            self._loss_function = loss_function
        if action_batch_size is not None:
            self._action_batch_size = require_count(action_batch_size, "action_batch_size")
            self._tile_actions_for_predict = True

    def loss_fn(
        self,
        labels: TensorSpecStruct,
        inference_outputs: Mapping[str, tf.Tensor],
        mode: str | Mapping[str, tf.Tensor] | None = None,
        params: Params | None = None,
        *,
        features: TensorSpecStruct | None = None,
    ) -> tf.Tensor:
        """The mean squared error.

        It may also be called as in Tensor2Robot, with (features, labels, inference_outputs). The
        loss then joins `tf.losses` too.
        """
        if isinstance(mode, Mapping):
            labels, inference_outputs = TensorSpecStruct(inference_outputs), mode
        if isinstance(mode, str) and self._loss_function is CriticModel._loss_function:
            return super().loss_fn(labels, dict(inference_outputs), mode, params)
        label, output = self._label_and_output(labels, dict(inference_outputs))
        return self._loss_function(labels=label, predictions=output)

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
        state, action = self.get_state_specification(), self.get_action_specification()
        if mode == PREDICT and self._tile_actions_for_predict:
            tiled = copy_tensorspec({"action": action}, batch_size=self._action_batch_size)
            action = tiled["action"]
        return TensorSpecStruct(state=state, action=action)

    def get_label_specification(self, mode: str) -> Structure:
        return TensorSpecStruct(reward=ExtendedTensorSpec((1,), tf.float32, "reward"))
