"""Gymnasium environments by name."""

import importlib
from collections.abc import Callable, Sequence

import gin

from t2r.collect.envs.types import Env
from t2r.errors import ConfigError, InstallError, missing_extra

METAWORLD = "metaworld/"

Environment = str | Callable[[], Env]  # An id for `make_environment`, or a function that makes one.


@gin.configurable(module="t2r.collect", denylist=["render"])
def make_environment(
    env_id: str, cameras: Sequence[str] = (), image_size: int = 48, render: bool = False
) -> Env:
    """Makes a Gymnasium environment.

    Args:
        env_id: A Gymnasium id, or 'metaworld/TASK'.
        cameras: For Meta-World, the cameras to observe through, in place of the objects' state.
        image_size: The side of each camera's square image, in pixels.
        render: Whether its `render()` must return pictures.
    """
    try:
        import gymnasium

        if env_id.startswith(METAWORLD):
            from t2r.collect.envs.metaworld import MetaWorld

            names = [cameras] if isinstance(cameras, str) else cameras
            return MetaWorld(env_id.removeprefix(METAWORLD), names, image_size)
    except ModuleNotFoundError as error:
        raise missing_extra(f"The environment '{env_id}'", str(error.name), "sim") from error
    if cameras:
        raise ConfigError(f"Only Meta-World has cameras to choose; leave them out for '{env_id}'.")
    importlib.import_module("t2r.collect.envs.examples")
    try:
        return gymnasium.make(env_id, **({"render_mode": "rgb_array"} if render else {}))
    except gymnasium.error.DependencyNotInstalled as error:
        raise InstallError(f"Cannot make the environment '{env_id}': {error}") from error
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise ConfigError(
            f"Cannot make the environment '{env_id}': {error} Give a Gymnasium id, MODULE:ID for "
            "one that your module registers, or metaworld/TASK as in metaworld/pick-place-v3."
        ) from error
    except TypeError as error:
        if "unexpected keyword argument 'render_mode'" not in str(error):
            raise
        raise ConfigError(f"'{env_id}' cannot draw itself. Run it without a video.") from error


def open_environment(env: Environment | None, setting: str, render: bool = False) -> Env:
    """A new environment, from the value of the gin parameter `setting`."""
    if isinstance(env, str):
        return make_environment(env, render=render)
    if not callable(env):
        raise ConfigError(
            f"{setting} is {env!r}; expected an id such as 'metaworld/reach-v3', or a function "
            "that makes an environment (in gin, @name without parentheses)."
        )
    return env()
