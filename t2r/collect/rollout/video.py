"""Films episodes as an MP4 that a browser plays."""

import contextlib
import dataclasses
import io
import itertools
import os
import types
from collections.abc import Callable, Iterator

import numpy as np

from t2r import files
from t2r.collect.envs.types import Env
from t2r.errors import ConfigError, InstallError, missing_extra

_MOST_FRAMES_A_SECOND = 30


@dataclasses.dataclass(frozen=True)
class Video:
    """Where the film of the first `episodes` goes."""

    path: str
    episodes: int

    def __post_init__(self) -> None:
        if not self.path.endswith(".mp4") or files.is_dir(self.path):
            raise ConfigError(f"A video is a file that ends in .mp4; got {self.path}.")

    @contextlib.contextmanager
    def filming(self, env: Env) -> Iterator[Callable[[], None]]:
        """Yields the function to call at each step. The file appears whole, at the end."""
        av, picture = check_filming(env)
        with files.writing_to(os.path.dirname(self.path)):
            files.make_dirs(os.path.dirname(self.path))
        # Drawing costs more than simulating, so a fast simulation is filmed every few steps.
        steps_a_second = env.metadata.get("render_fps") or _MOST_FRAMES_A_SECOND
        stride = int(np.ceil(steps_a_second / _MOST_FRAMES_A_SECOND))
        is_due = itertools.cycle([True] + [False] * (stride - 1))
        content = io.BytesIO()
        with av.open(content, "w", format="mp4") as container:
            stream = container.add_stream("libx264", max(round(steps_a_second / stride), 1))
            stream.pix_fmt = "yuv420p"  # Which needs even sides.
            stream.height, stream.width = (side + side % 2 for side in picture.shape[:2])

            def take_frame() -> None:
                if next(is_due):
                    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(env.render()), "rgb24")
                    container.mux(stream.encode(frame))

            yield take_frame
            container.mux(stream.encode())
        files.write_atomically(self.path, content.getvalue())


def check_filming(env: Env) -> tuple[types.ModuleType, np.ndarray]:
    """Returns PyAV and a first picture, or says what filming lacks."""
    from gymnasium.error import DependencyNotInstalled

    try:
        import av
    except ModuleNotFoundError as error:
        raise missing_extra("A video", "av", "sim") from error
    try:
        env.reset(seed=0)
        picture = env.render() if env.render_mode == "rgb_array" else None
    except DependencyNotInstalled as error:
        raise InstallError(f"The environment cannot draw itself for a video: {error}") from error
    if picture is None or np.ndim(picture) != 3:
        raise ConfigError(
            "The environment draws no pictures. Make it with render_mode='rgb_array', or run it "
            "without a video."
        )
    return av, np.asarray(picture)
