"""Models whose loss and metrics are given, so that a subclass supplies specs and one function."""

import abc
from collections.abc import Mapping
from typing import Any

import gin

from t2r.compat import tf, tf1
from t2r.errors import ModelError
from t2r.models.abstract import AbstractT2RModel, Params
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct


class _OneOutputModel(AbstractT2RModel):
    """Compares one output of the network with one label."""

    _function: str
    _output: str
    _label: str

    @abc.abstractmethod
    def loss_fn(
        self, labels: Any, inference_outputs: Any, mode: str, params: Params = None
    ) -> tf.Tensor: ...

    def inference_network_fn(
        self, features: Any, labels: Any, mode: str, config: Any = None, params: Params = None
    ) -> Any:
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
        features: Any,
        labels: Any,
        inference_outputs: Any,
        mode: str,
        config: Any = None,
        params: Params = None,
    ) -> Any:
        loss = self.loss_fn(labels, inference_outputs, mode, params)
        penalties = tf1.losses.get_regularization_losses()
        return loss + tf.add_n(penalties) if penalties else loss

    def create_export_outputs_fn(
        self,
        features: Any,
        inference_outputs: Any,
        mode: str,
        config: Any = None,
        params: Params = None,
    ) -> Any:
        return {self._output: inference_outputs[self._output]}

    def _label_and_output(self, labels: TensorSpecStruct, outputs: Any) -> tuple[Any, Any]:
        if self._label not in list(labels) and len(labels) != 1:
            raise ModelError(
                f"{type(self).__name__} has the labels {list(labels)}; expected one, or one named "
                f"'{self._label}'. Override loss_fn and model_eval_fn to use others."
            )
        output = outputs[self._output]
        label = labels[self._label if self._label in list(labels) else next(iter(labels))]
        label = tf.cast(label, output.dtype)
        if {label.shape.rank, output.shape.rank} == {1, 2} and label.shape[
            1:
        ].num_elements() == output.shape[1:].num_elements():
            label = tf.reshape(label, tf.shape(output))
        if not label.shape.is_compatible_with(output.shape):  # Broadcasting would hide this.
            raise ModelError(
                f"'{self._output}' has shape {output.shape}, and its label {label.shape}."
            )
        return label, output


class _SquaredErrorModel(_OneOutputModel):
    def loss_fn(
        self, labels: Any, inference_outputs: Any, mode: str, params: Params = None
    ) -> tf.Tensor:
        """The mean squared error."""
        return tf.reduce_mean(
            tf.math.squared_difference(*self._label_and_output(labels, inference_outputs))
        )

    def model_eval_fn(
        self, features: Any, labels: Any, inference_outputs: Any, *_: Any, **__: Any
    ) -> Any:
        if type(self).loss_fn is not _SquaredErrorModel.loss_fn:
            return None  # The output may be something other than the label's estimate.
        return {
            "mse": tf1.metrics.mean_squared_error(
                *self._label_and_output(labels, inference_outputs)
            )
        }


@gin.configurable(module="t2r.models")
class RegressionModel(_SquaredErrorModel):
    """Fits 'inference_output' to the label 'target', or to the only label, by squared error."""

    _function, _output, _label = "a_func", "inference_output", "target"

    def __init__(self, action_size: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._action_size = action_size

    @abc.abstractmethod
    def a_func(
        self,
        features: Any,
        scope: str,
        mode: str,
        config: Any = None,
        params: Params = None,
        reuse: Any = tf1.AUTO_REUSE,
    ) -> Any:
        """Returns the prediction, or a dict that has it under 'inference_output'."""


@gin.configurable(module="t2r.models")
class ClassificationModel(_OneOutputModel):
    """Fits the probabilities 'a_predicted' to the 0/1 label 'classes', or to the only label."""

    _function, _output, _label = "a_func", "a_predicted", "classes"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @abc.abstractmethod
    def a_func(
        self,
        features: Any,
        scope: str,
        mode: str,
        config: Any = None,
        params: Params = None,
        reuse: Any = tf1.AUTO_REUSE,
    ) -> Any:
        """Returns probabilities, or a dict that has them under 'a_predicted'."""

    def loss_fn(
        self, labels: Any, inference_outputs: Any, mode: str, params: Params = None
    ) -> tf.Tensor:
        """The log loss."""
        label, output = self._label_and_output(labels, inference_outputs)
        return tf1.losses.log_loss(label, output, loss_collection=None)

    def model_eval_fn(
        self, features: Any, labels: Any, inference_outputs: Any, *_: Any, **__: Any
    ) -> Any:
        label, output = (each > 0.5 for each in self._label_and_output(labels, inference_outputs))
        return {
            name: getattr(tf1.metrics, name)(label, output)
            for name in ("accuracy", "precision", "recall")
        }


@gin.configurable(module="t2r.models")
class CriticModel(_SquaredErrorModel):
    """Fits 'q_predicted' to the label 'reward', by squared error.

    A subclass supplies `get_state_specification` and `get_action_specification`, which become
    `features.state` and `features.action`, or overrides `get_feature_specification`.
    """

    _function, _output, _label = "q_func", "q_predicted", "reward"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @abc.abstractmethod
    def q_func(
        self,
        features: Any,
        scope: str,
        mode: str,
        config: Any = None,
        params: Params = None,
        reuse: Any = tf1.AUTO_REUSE,
    ) -> Any:
        """Returns each action's value, or a dict that has it under 'q_predicted'."""

    def get_state_specification(self) -> Any:
        raise ModelError(f"{type(self).__name__} must supply get_state_specification.")

    def get_action_specification(self) -> Any:
        raise ModelError(f"{type(self).__name__} must supply get_action_specification.")

    def get_feature_specification(self, mode: str) -> Any:
        return TensorSpecStruct(
            state=self.get_state_specification(), action=self.get_action_specification()
        )

    def get_label_specification(self, mode: str) -> Any:
        return TensorSpecStruct(reward=ExtendedTensorSpec((1,), tf.float32, "reward"))
