"""Several cameras and vectors, as one code."""

import inspect
from collections.abc import Callable, Collection, Mapping

import gin

from t2r.compat import tf
from t2r.errors import ConfigError, did_you_mean
from t2r.layers.encoders import conv_encoder, mlp
from t2r.specs.make import op_name


@gin.configurable(module="t2r.layers", denylist=["observations", "cameras"])
def encode_observations(
    observations: Mapping[str, tf.Tensor],
    cameras: Collection[str] = (),
    camera_encoder: Callable[..., tf.Tensor] = conv_encoder,
    condition_keys: Collection[str] = (),
) -> tf.Tensor:
    """Gives each camera an encoder of its own, and joins their codes and the rest in `mlp`.

    Args:
        observations: Float tensors by key, with or without a history.
        cameras: Which of them are images.
        camera_encoder: A function of (images, scope=), such as `conv_encoder` or `film_resnet`.
        condition_keys: The task or language embeddings that `camera_encoder` gets as `condition`.
    """
    condition = _condition(observations, cameras, camera_encoder, condition_keys)
    codes = []
    for key in sorted(
        observations
    ):  # So that the order in a config cannot change the weights' use.
        values = observations[key]
        if key in cameras:
            frames = values.shape[1:-3].num_elements()
            steering = {} if condition is None else {"condition": tf.repeat(condition, frames, 0)}
            images = tf.reshape(values, [-1, *values.shape[-3:]])
            code = camera_encoder(images, scope=f"cameras/{op_name(key)}", **steering)
            values = tf.reshape(code, [-1, frames * code.shape[1]])
        codes.append(_flat(values))
    return mlp(tf.concat(codes, axis=1))


def _condition(
    observations: Mapping[str, tf.Tensor],
    cameras: Collection[str],
    camera_encoder: Callable[..., tf.Tensor],
    keys: Collection[str],
) -> tf.Tensor | None:
    if not keys:
        return None
    vectors = [key for key in observations if key not in cameras]
    for key in keys:
        if key not in vectors:
            raise ConfigError(
                f"encode_observations.condition_keys has '{key}', but the model's inputs other "
                f"than images are {vectors}.{did_you_mean(key, vectors)}"
            )
    if not cameras or "condition" not in inspect.signature(camera_encoder).parameters:
        raise ConfigError(
            "encode_observations.condition_keys needs a camera, and an encoder that takes a "
            "condition: encode_observations.camera_encoder = @film_resnet"
        )
    return tf.concat([_flat(observations[key]) for key in sorted(keys)], axis=1)


def _flat(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[1:].num_elements()])
