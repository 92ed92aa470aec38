"""The inputs of the models whose specs come from gin."""

from collections.abc import Mapping

from t2r.compat import tf
from t2r.errors import ConfigError
from t2r.layers.observations import encode_observations
from t2r.preprocessors.images import is_image
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct
from t2r.specs.spec import example_shape


def specs_from_gin(given: object, setting: str) -> TensorSpecStruct:
    """Makes specs from a mapping whose values are specs, or the shapes of float32 tensors."""
    if not isinstance(given, Mapping) or not given:
        raise ConfigError(f"{setting} is {given!r}; expected, say, {{'observation/state': (4,)}}.")
    specs = TensorSpecStruct(given)
    for key, value in specs.items():
        spec = value if isinstance(value, tf.TensorSpec) else ExtendedTensorSpec(value, tf.float32)
        specs[key] = spec = ExtendedTensorSpec.to_spec(spec)
        if spec.dtype == tf.string or not example_shape(spec).is_fully_defined():
            raise ConfigError(f"{setting} takes numbers of a fixed shape, and '{key}' is {spec!r}.")
    return specs


def encode(features: Mapping[str, tf.Tensor], specs: TensorSpecStruct) -> tf.Tensor:
    """Encodes the features as one vector. Pixels are first scaled to [-1, 1]."""
    cameras = [key for key, spec in specs.items() if is_image(spec)]
    values = {key: tf.cast(features[key], tf.float32) for key in specs}
    values |= {key: values[key] / 127.5 - 1 for key in cameras if specs[key].dtype == tf.uint8}
    return encode_observations(values, cameras)
