"""The gin names of classes that cannot register themselves: TensorFlow's, and the spec."""

import gin

import t2r.compat.slim  # noqa: F401  A user's model may import tf_slim without asking.
from t2r.compat import tf
from t2r.compat.estimator import estimator
from t2r.specs import ExtendedTensorSpec

RunConfig = gin.external_configurable(estimator.RunConfig, "RunConfig", "tf.estimator")
EvalSpec = gin.external_configurable(
    estimator.EvalSpec, "EvalSpec", "tf.estimator", denylist=["input_fn"]
)
TPURunConfig = gin.external_configurable(estimator.tpu.RunConfig, "RunConfig", "tf.estimator.tpu")
TPUConfig = gin.external_configurable(estimator.tpu.TPUConfig, "TPUConfig", "tf.estimator.tpu")

gin.external_configurable(ExtendedTensorSpec, module="t2r.specs")
for _name in ("elu", "gelu", "leaky_relu", "relu", "sigmoid", "swish", "tanh"):
    gin.external_configurable(getattr(tf.nn, _name), _name, "tf.nn")
for _name in (
    "bfloat16",
    "bool",
    "float16",
    "float32",
    "float64",
    "int32",
    "int64",
    "string",
    "uint8",
    "uint16",
):
    gin.constant(f"tf.{_name}", getattr(tf, _name))
