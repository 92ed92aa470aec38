"""Finds the gin files that a command or an `include` names."""

import os
import sys
from collections.abc import Sequence

from t2r import files
from t2r.config import porting
from t2r.errors import ConfigError, did_you_mean


def bundled_dir() -> str:
    """The folder of the bundled configs: inside the package in a wheel, else beside it."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    inside = os.path.join(package, "configs")
    return inside if os.path.isdir(inside) else os.path.join(os.path.dirname(package), "configs")


def split_names(names: files.PathLike | Sequence[files.PathLike]) -> list[str]:
    """File names from a list in which each may itself be a comma-separated list."""
    texts = [os.fspath(n) for n in ([names] if isinstance(names, str | os.PathLike) else names)]
    return [
        part
        for text in texts
        for part in (
            [text] if files.exists(files.normalize(text)) else map(str.strip, text.split(","))
        )
        if part
    ]


def folders_near(path: str | None) -> list[str]:
    """Where a file's `include` and `import` look: beside it, then in the working directory."""
    places = [path] if path else []
    if path and os.path.islink(path):
        places.append(os.path.realpath(path))
    return list(dict.fromkeys([*map(os.path.dirname, places), os.getcwd()]))


def find_config(name: str, named_in: str | None = None) -> str:
    """The path of a gin file near `named_in`, of a bundled one, or of one in a Python package.

    `.gin` may be left out.
    """
    if name.endswith(".py"):
        module = os.path.basename(name).removesuffix(".py")
        raise ConfigError(f"{name} is Python. Name a gin file that has the line: import {module}")
    folders = folders_near(named_in)
    roots = [*folders, bundled_dir(), *(filter(None, sys.path) if "/" in name else ())]
    candidates = [files.normalize(name, start=folder) for folder in roots]
    for path in (each + suffix for each in candidates for suffix in ("", ".gin")):
        if files.exists(path) and not files.is_dir(path):
            return path
    if name.startswith(f"{porting.LIBRARY}/"):
        checkouts = [root for root in roots if files.is_dir(os.path.join(root, porting.LIBRARY))]
        if not checkouts:
            raise ConfigError(porting.NO_CHECKOUT)
        path = files.normalize(name, start=checkouts[0])
        raise ConfigError(f"There is no gin file {path}.{files.near_miss(path)} Check the name.")
    bundled = [each for each in files.list_dir(bundled_dir()) if each.endswith(".gin")]
    hint = files.near_miss(candidates[0]) or did_you_mean(name, bundled)
    raise ConfigError(
        f"There is no gin file '{name}' in {' or '.join(folders)}.{hint} "
        f"The bundled ones are {', '.join(bundled)}."
    )
