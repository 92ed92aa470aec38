"""Encodes and decodes camera frames as PNG or JPEG files, the form in which they are stored."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from t2r.compat import tf
from t2r.compat.graphs import eagerly
from t2r.preprocessors.images import SMALLEST_IMAGE_SIDE

_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG", b"\xff\xd8\xff"
_PNG_EFFORT = 3  # Of 9. More takes several times as long, for files a few percent smaller.


class ImageKind(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    encoding: str


@dataclasses.dataclass(frozen=True)
class EncodedFrames:
    """One camera's frames, compressed: an episode of raw frames may not fit in memory."""

    files: list[bytes]
    shape: tuple[int, ...]
    dtype: str
    encoding: str

    def __len__(self) -> int:
        return len(self.files)


def fits_png(shape: tuple[int, ...], dtype: str) -> bool:
    """Whether an array of this shape and dtype is a picture that a PNG file can hold."""
    return (
        len(shape) == 3
        and min(shape[:2]) >= SMALLEST_IMAGE_SIDE
        and shape[2] in {"uint8": (1, 3, 4), "uint16": (1,)}.get(dtype, ())
    )


def encode_frames(frames: Iterable[np.ndarray], jpeg_quality: int | None = None) -> EncodedFrames:
    """Compresses frames of one shape: to JPEG if a quality is given and JPEG can hold them."""
    files, shape, dtype, encoding = [], (), "uint8", "png"
    with eagerly():
        for frame in frames:
            shape, dtype = frame.shape, frame.dtype.name
            if jpeg_quality and dtype == "uint8" and frame.shape[-1] != 4:
                encoding, file = "jpeg", tf.io.encode_jpeg(frame, quality=jpeg_quality)
            else:
                file = tf.io.encode_png(frame, _PNG_EFFORT)
            files.append(file.numpy())
    return EncodedFrames(files, shape, dtype, encoding)


def pixel_dtype(file: bytes) -> str:
    """The dtype of an image file's pixels. TensorFlow rescales them to any other without a word."""
    is_16_bit_png = file.startswith(_PNG_SIGNATURE) and file[24:25] == b"\x10"  # The bit depth.
    return "uint16" if is_16_bit_png else "uint8"


def inspect_file(file: bytes) -> ImageKind | None:
    """The shape, dtype and encoding of an intact PNG or JPEG, and None for any other bytes."""
    if not file.startswith((_PNG_SIGNATURE, _JPEG_SIGNATURE)):
        return None
    encoding, dtype = "png" if file.startswith(_PNG_SIGNATURE) else "jpeg", pixel_dtype(file)
    try:
        with eagerly():
            return ImageKind(tuple(decode_frame(file, dtype).shape.as_list()), dtype, encoding)
    except tf.errors.InvalidArgumentError:
        return None


def decode_frame(
    file: bytes | tf.Tensor, dtype: str = "uint8", channels: int | None = None
) -> tf.Tensor:
    """Decodes a PNG or a JPEG: the op goes by content."""
    if dtype == "float32":  # TFDS keeps the four bytes of a float in the four channels of a PNG.
        return tf.bitcast(tf.io.decode_png(file, channels=4), tf.float32)[..., None]
    return tf.io.decode_png(file, channels=channels or 0, dtype=dtype)
