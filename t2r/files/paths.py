"""Paths as people type them, and what to say about one that cannot be used."""

import contextlib
import os
import unicodedata

from t2r.errors import ConfigError, T2RError, did_you_mean
from t2r.files.operations import is_remote, list_dir

PathLike = str | os.PathLike[str]


def normalize(path: PathLike, start: str = "") -> str:
    """An absolute path, from `start` or the working directory. A URL stays as it is.

    `~` is expanded. Spaces around a path count only if something has that very name.
    """
    text = os.fsdecode(path)
    if not os.path.lexists(os.path.join(start, os.path.expanduser(text))):
        text = text.strip()
    text = text.removeprefix("file://")
    text = text if is_remote(text) else os.path.join(start, os.path.expanduser(text))
    if is_remote(text):
        return text.rstrip("/")
    text = respell(text)
    head, up, tail = f"{text}/".rpartition("/../")
    # Above a symbolic link is the parent of its target, which `abspath` does not know.
    return os.path.abspath(os.path.join(os.path.realpath(head + up), f"./{tail}") if up else text)


def respell(path: str) -> str:
    """Spells a local path's accents as the disk does, since Unicode has two forms of each."""
    if path.isascii() or os.path.lexists(path):
        return path
    parent, name = os.path.split(path.rstrip("/"))
    parent = respell(parent)
    forms = [os.path.join(parent, unicodedata.normalize(form, name)) for form in ("NFC", "NFD")]
    spellings = [os.path.join(parent, name), *forms]
    return next(filter(os.path.lexists, spellings), spellings[0])


def near_miss(path: str) -> str:
    """A hint for the error about a normalized path that does not exist, or '' if there is none."""
    if is_remote(path):
        return ""
    if "\\" in path:
        return " Separate folders with /, not with a backslash."
    parent, name = os.path.split(path)
    while parent and not os.path.lexists(parent):
        parent, name = os.path.split(parent)
    for link in (parent, path):
        if os.path.islink(link) and not os.path.exists(link):
            return f" {link} is a link to {os.readlink(link)}, which is missing."
    if os.path.exists(path) or not os.access(parent, os.R_OK):
        return ""
    return did_you_mean(name, list_dir(parent))


def require_utf8(path: str) -> None:
    """Refuses a path that TensorFlow could not open, since it encodes every path as UTF-8."""
    with contextlib.suppress(UnicodeEncodeError):
        if os.fsencode(path) == path.encode():
            return
    raise ConfigError(
        f"TensorFlow needs UTF-8 paths, and {path!a} is not one here. Rename it or, if the "
        "locale is not UTF-8, run with PYTHONUTF8=1."
    )


def require_checkpoint_path(path: str) -> None:
    """Refuses pattern characters, which TensorFlow would expand in the path of a checkpoint."""
    require_utf8(path)
    if found := sorted(set(path) & set("*?[]\\")):
        raise ConfigError(
            f"{path} contains {' and '.join(found)}, which TensorFlow reads as a pattern when it "
            "opens a checkpoint. Rename the folder, or use a symbolic link with a plain name."
        )


def refuse_lfs_pointer(path: str, head: bytes, what: str, error: type[T2RError]) -> None:
    """Refuses the stub that a clone without Git LFS leaves. `head` is the file's first bytes."""
    if head.startswith(b"version https://git-lfs"):
        raise error(f"{path} is a Git LFS pointer, not the {what}. Run: git lfs pull")
