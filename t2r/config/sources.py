"""Finds gin files, and reads them as editors really save them."""

import codecs
import os
import re
from collections.abc import Sequence

from t2r import files
from t2r.errors import ConfigError, did_you_mean

_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def bundled_dir() -> str:
    """`configs/`: inside the package in a wheel, and beside it in a checkout."""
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


def find_config(name: str, beside: str | None = None) -> str:
    """Looks beside the including file, then in the working directory, then among the bundled."""
    folders = [*([beside] if beside else []), os.getcwd(), bundled_dir()]
    expanded = os.path.expanduser(name)
    candidates = [name] if files.is_remote(name) else [os.path.join(f, expanded) for f in folders]
    for path in (*candidates, os.path.join(bundled_dir(), f"{name}.gin")):
        if files.exists(path) and not files.is_dir(path):
            return files.normalize(path)
    bundled = [each for each in files.list_dir(bundled_dir()) if each.endswith(".gin")]
    nearby = [each for path in candidates for each in files.list_dir(os.path.dirname(path))]
    raise ConfigError(
        f"There is no gin file '{name}' in {' or '.join(folders[:-1])}."
        f"{did_you_mean(os.path.basename(name), nearby)} The bundled ones are {', '.join(bundled)}."
    )


def read_config(path: str) -> str:
    data = files.read_bytes(path)
    encoding = next((name for bom, name in _BOMS.items() if data.startswith(bom)), "utf-8")
    lines = re.split(r"\r\n|\r|\n", data.decode(encoding, errors="replace"))
    for number, line in enumerate(lines, 1):
        # Another encoding does no harm in a comment. In a value it would name the wrong file.
        if re.search("[\ufffd\0]", re.sub(r"""('[^']*'|"[^"]*")|#.*""", r"\1", line)):
            raise ConfigError(f"{path}:{number}: this is not UTF-8 text. Save the file as UTF-8.")
    return "\n".join(lines)
