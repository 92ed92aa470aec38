"""For the LeRobot reader: the frames of a video file, found by timestamp."""

import contextlib
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from t2r.data.sources.source import Values
from t2r.errors import DataError


def video_frames(path: str, key: str, times: np.ndarray, fps: float) -> Values:
    """The RGB frames nearest to ascending `times`, each within half a frame's time."""
    with _open(path, key) as (_, stream):
        shape = (stream.height, stream.width, 3)

    def read() -> Iterator[np.ndarray]:
        tolerance = 0.5 / fps
        with _open(path, key) as (container, stream):
            container.seek(int(max(times[0] - tolerance, 0) / stream.time_base), stream=stream)
            frames = container.decode(stream)
            frame = next(frames, None)
            for step, time in enumerate(times):
                if frame is not None and frame.time < time - tolerance:
                    earliest = time - tolerance
                    frame = next((later for later in frames if later.time >= earliest), None)
                if frame is None or frame.time > time + tolerance:
                    raise DataError(
                        f"'{key}' has no frame for step {step}, at {time:.3f} s in {path}."
                    )
                if (frame.height, frame.width, 3) != shape:
                    raise DataError(f"'{key}' changes size at step {step} in {path}.")
                yield frame.to_ndarray(format="rgb24")

    return Values((len(times), *shape), np.dtype(np.uint8), read)


@contextlib.contextmanager
def _open(path: str, key: str) -> Iterator[tuple[Any, Any]]:
    try:
        # Only plain containers: FFmpeg would follow a playlist to wherever it points.
        with av.open(path, options={"format_whitelist": "mov,matroska,avi"}) as container:
            if not container.streams.video:
                raise DataError(f"'{key}' has no video stream in {path}.")
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            yield container, stream
    except av.FFmpegError as error:
        raise DataError(f"'{key}' cannot be decoded from {path}: {error.strerror}.") from error
