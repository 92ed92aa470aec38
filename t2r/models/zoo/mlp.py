"""A ready model that needs no Python: its specs come from gin."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin

from t2r.compat import tf, tf1
from t2r.compat.estimator import Params, RunConfig
from t2r.compat.slim import slim
from t2r.models.abstract import AbstractT2RModel
from t2r.models.interface import Loss, Metrics
from t2r.models.zoo.inputs import specs_from_gin
from t2r.specs import TensorSpecStruct
from t2r.specs.make import op_name


@gin.configurable(module="t2r.models")
class MLPRegressionModel(AbstractT2RModel):
    """A multi-layer perceptron that predicts the labels from the features, by squared error.

    The features are flattened and joined. Each label has an output under its own key.

    Args:
        feature_spec: The inputs. Maps each key to an `ExtendedTensorSpec`, or to the shape of a
            float32 tensor.
        label_spec: The labels, in the same form as `feature_spec`.
        hidden_sizes: The width of each hidden layer.
        activation_fn: The activation function of the hidden layers.
    """

    def __init__(
        self,
        feature_spec: Mapping[str, object] = gin.REQUIRED,
        label_spec: Mapping[str, object] = gin.REQUIRED,
        hidden_sizes: Sequence[int] = (256, 256),
        activation_fn: Callable[[tf.Tensor], tf.Tensor] = tf.nn.relu,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._feature_spec = specs_from_gin(feature_spec, "MLPRegressionModel.feature_spec")
        self._label_spec = specs_from_gin(label_spec, "MLPRegressionModel.label_spec")
        self._hidden_sizes = hidden_sizes
        self._activation_fn = activation_fn

    def get_feature_specification(self, mode: str) -> TensorSpecStruct:
        return self._feature_spec.copy()

    def get_label_specification(self, mode: str) -> TensorSpecStruct:
        return self._label_spec.copy()

    def inference_network_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct | None,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> dict[str, tf.Tensor]:
        # Sorted, so that the order of the keys in a config cannot change what the weights mean.
        net = tf.concat([_as_vector(features[key]) for key in sorted(features)], axis=1)
        for number, size in enumerate(self._hidden_sizes):
            net = slim.fully_connected(net, size, self._activation_fn, scope=f"mlp/hidden_{number}")
        outputs = {}
        for key, spec in self._label_spec.items():
            size = spec.shape.num_elements()
            head = slim.fully_connected(net, size, None, scope=f"heads/{op_name(key)}")
            outputs[key] = tf.reshape(head, [-1, *spec.shape])
        return outputs

    def model_train_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        *_: Any,
        **__: Any,
    ) -> Loss:
        errors = [
            _as_vector(inference_outputs[key] - tf.cast(label, tf.float32))
            for key, label in labels.items()
        ]
        return tf.reduce_mean(tf.square(tf.concat(errors, axis=1)))

    def model_eval_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        *_: Any,
        **__: Any,
    ) -> Metrics:
        return {
            f"mse/{key}": tf1.metrics.mean_squared_error(
                tf.cast(label, tf.float32), inference_outputs[key]
            )
            for key, label in labels.items()
        }


def _as_vector(tensor: tf.Tensor) -> tf.Tensor:
    """Unsigned integers are taken for pixels, and scaled to [0, 1]."""
    flat = tf.cast(tf.reshape(tensor, [-1, tensor.shape[1:].num_elements()]), tf.float32)
    return flat / float(tensor.dtype.max) if tensor.dtype.is_unsigned else flat
