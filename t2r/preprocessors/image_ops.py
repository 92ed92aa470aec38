"""Transforms of image batches, shaped (batch, ..., height, width, channels).

Randomness is drawn once for each example, so the frames of a window are treated alike. It follows
from the run's seed and the step. Colours run from 0 to 1.
"""

import math
from collections.abc import Sequence

import numpy as np

from t2r.compat import tf
from t2r.errors import SpecError
from t2r.manifest.spec import sizes_of
from t2r.numerics import random_normal, random_uniform

_RGB_TO_YIQ = np.array(
    [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], "f"
)
_LUMA, _CHROMA = np.diag([1, 0, 0]).astype("f"), np.diag([0, 1, 1]).astype("f")
_QUARTER_TURN = np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]], "f")


def center_crop(images: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    """Cuts a (height, width) of `size` out of the middle of each image."""
    top, left = (margin // 2 for margin in _margins(images, size))
    return images[..., top : top + size[0], left : left + size[1], :]


def random_crop(images: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    """Cuts a (height, width) of `size` out of each example, at a random place."""
    corners = tf.cast(_random_corners(images, size), tf.int32)
    for side in range(2):
        wanted = corners[:, side, None] + tf.range(size[side])
        images = tf.gather(images, wanted, axis=images.shape.rank - 3 + side, batch_dims=1)
    return tf.ensure_shape(images, [*images.shape[:-3], *size, images.shape[-1]])


def random_resized_crop(
    images: tf.Tensor, crop: Sequence[int], size: Sequence[int], method: str
) -> tf.Tensor:
    """`random_crop` and then `resize`, in one op that reads only the pixels that it needs."""
    if tuple(crop) == tuple(size):
        return tf.cast(random_crop(images, crop), tf.float32)
    corners = tf.repeat(_random_corners(images, crop), images.shape[1:-3].num_elements(), axis=0)
    # A box runs between the centres of its outer pixels, which must not round to off the image.
    inset = np.maximum((np.divide(crop, size) - 1) / 2, 0.01)
    last = np.subtract(_size(images), 1)
    boxes = tf.concat(
        [(corners + inset) / last, (corners + (np.subtract(crop, 1) - inset)) / last], 1
    )
    frames = tf.reshape(images, [-1, *images.shape[-3:]])
    frames = tf.image.crop_and_resize(frames, boxes, tf.range(tf.shape(frames)[0]), size, method)
    return _unflatten(frames, images)


def resize(images: tf.Tensor, size: Sequence[int], method: str = "bilinear") -> tf.Tensor:
    """Resizes to (height, width) by a `tf.image.resize` method. Returns float32, not rescaled."""
    if _size(images) == tuple(size):
        return tf.cast(images, tf.float32)
    frames = tf.image.resize(tf.reshape(images, [-1, *images.shape[-3:]]), size, method)
    return _unflatten(tf.cast(frames, tf.float32), images)


def color_jitter(
    images: tf.Tensor,
    brightness: float = 0.0,
    contrast: float = 0.0,
    saturation: float = 0.0,
    hue: float = 0.0,
) -> tf.Tensor:
    """Randomly changes the colours of RGB images whose values run from 0 to 1.

    Each argument is the largest change in either direction. `brightness` is added. `contrast`
    scales the distance from middle grey by 1 plus the change, and `saturation` the distance from
    the pixel's own grey. `hue` is a share of the colour circle.
    """

    def draw(limit: float) -> tf.Tensor:
        return random_uniform([tf.shape(images)[0], 1, 1], -limit, limit, name="color")

    # In YIQ a change of hue is a rotation and one of saturation a scaling: one matrix does all.
    angle, chroma, gain = draw(2 * math.pi * hue), 1 + draw(saturation), 1 + draw(contrast)
    change = chroma * (tf.cos(angle) * _CHROMA + tf.sin(angle) * _QUARTER_TURN) + _LUMA
    matrix = gain * tf.matmul(tf.matmul(np.linalg.inv(_RGB_TO_YIQ), change), _RGB_TO_YIQ)
    pixels = tf.reshape(images, [tf.shape(images)[0], -1, 3])
    pixels = tf.matmul(pixels, matrix, transpose_b=True) + ((1 - gain) / 2 + draw(brightness))
    return tf.reshape(tf.clip_by_value(pixels, 0.0, 1.0), tf.shape(images))


def depth_noise(depths: tf.Tensor, stddev: float = 0.0, dropout: float = 0.0) -> tf.Tensor:
    """Gives each pixel a relative error of `stddev`, and zeroes a share `dropout` of them.

    A depth of 0, which sensors report for no reading, stays 0.
    """
    shape = [tf.shape(depths)[0], *[1] * (depths.shape.rank - 4), *depths.shape[-3:]]
    factor = tf.maximum(random_normal(shape, 1.0, stddev, name="depth"), 0.0)
    return depths * tf.where(random_uniform(shape, name="depth") < dropout, 0.0, factor)


def _unflatten(frames: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """Gives `frames` the leading dimensions of `images`."""
    batch, *window = sizes_of(images.shape[:-3])
    return tf.reshape(frames, [batch or -1, *window, *frames.shape[1:]])


def _size(images: tf.Tensor) -> tuple[int, ...]:
    return sizes_of(images.shape[-3:-1])


def _random_corners(images: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    """A whole (top, left) for each example."""
    margins = np.array(_margins(images, size), np.float32)
    corners = random_uniform([tf.shape(images)[0], 2], maxval=margins + 1, name="crop")
    return tf.minimum(tf.floor(corners), margins)


def _margins(images: tf.Tensor, size: Sequence[int]) -> list[int]:
    margins = [have - want for have, want in zip(_size(images), size, strict=True)]
    if min(margins) < 0 or min(size) < 1:
        raise SpecError(
            f"Cannot crop {tuple(size)} out of images of {_size(images)}. Choose a crop that fits."
        )
    return margins
