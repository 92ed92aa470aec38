"""Camera frames as image files, which is how a store holds them."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from t2r.compat import tf
from t2r.compat.graphs import eagerly

_SMALLEST_SIDE = 8
_PNG_EFFORT = 3  # Of 9. More takes several times as long, for files a few percent smaller.


@dataclasses.dataclass(frozen=True)
class EncodedFrames:
    """One camera's frames, compressed: an episode of raw frames may not fit in memory."""

    files: list[bytes]
    shape: tuple[int, ...]
    dtype: str
    encoding: str

    def __len__(self) -> int:
        return len(self.files)


def is_image(shape: tuple[Any, ...], dtype: str) -> bool:
    """Whether one step's value of this kind is a picture that PNG can hold."""
    return (
        len(shape) == 3
        and min(shape[:2]) >= _SMALLEST_SIDE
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


def inspect_file(file: bytes) -> tuple[tuple[int, ...], str, str] | None:
    """The shape, dtype and encoding of an intact PNG or JPEG, and None for any other bytes."""
    if file.startswith(b"\x89PNG"):
        encoding, dtype = "png", "uint16" if file[24:25] == b"\x10" else "uint8"  # The bit depth.
    elif file.startswith(b"\xff\xd8\xff"):
        encoding, dtype = "jpeg", "uint8"
    else:
        return None
    try:
        with eagerly():
            return tuple(decode_frame(file, dtype).shape), dtype, encoding
    except tf.errors.InvalidArgumentError:
        return None


def decode_frame(file: Any, dtype: str = "uint8", channels: int | None = None) -> tf.Tensor:
    """Decodes a PNG or a JPEG: the op goes by content."""
    if dtype == "float32":  # TFDS keeps the four bytes of a float in the four channels of a PNG.
        return tf.bitcast(tf.io.decode_png(file, channels=4), tf.float32)[..., None]
    return tf.io.decode_png(file, channels=channels or 0, dtype=dtype)
