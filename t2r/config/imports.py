"""The `import` lines of a gin file."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator

from gin.config_parser import ImportStatement

from t2r import files
from t2r.compat.gin import parse_context
from t2r.config import porting, sources
from t2r.config.syntax import GinText, Unplaced
from t2r.errors import did_you_mean


class OldNames:
    """What supplies `tf.contrib` and the like to a config's imports. This one supplies nothing.

    The package that has them lies above this one, so `t2r.experiment` passes a subclass in.
    """

    def prepare(self, module: str) -> None:
        """Called before a file is loaded, for each module that it imports and that needs them."""

    def watching(self, module: str) -> contextlib.AbstractContextManager[None]:
        """Encloses the import of any module, since its Python may import one that needs them."""
        return contextlib.nullcontext()


def add_module_path(folder: str) -> None:
    """Makes `folder` the first place where Python looks for modules."""
    if not files.is_remote(folder):
        sys.path[:] = [folder, *(each for each in sys.path if each != folder)]


def prepare_import(statement: ImportStatement, source: GinText, old_names: OldNames) -> None:
    """Switches the old names on, if this line will need them."""
    if porting.is_old(statement.module):
        with _importing(statement.module, source):
            old_names.prepare(statement.module)


def run_import(statement: ImportStatement, source: GinText, old_names: OldNames) -> None:
    module = statement.module
    with _importing(module, source), old_names.watching(module):
        parse_context().process_import(statement)
    folders = sources.folders_near(source.path)
    if not source.is_saved and (warning := _explain_shadowed(module, folders)):
        source.warn(statement.location.line_num, warning)


@contextlib.contextmanager
def _importing(module: str, source: GinText) -> Iterator[None]:
    """Puts the folders near the file on Python's path, and explains a failure."""
    folders = sources.folders_near(source.path)
    if source.is_saved:  # The folders that the run recorded come first.
        sys.path += [each for each in folders if each not in sys.path and os.path.isdir(each)]
    else:
        for folder in reversed(folders):
            add_module_path(folder)
    importlib.invalidate_caches()
    try:
        yield
    except Exception as error:
        if explanation := porting.explain_failed_import(error):
            raise Unplaced(explanation) from error
        if isinstance(error, ModuleNotFoundError) and porting.is_in(module, error.name or ""):
            raise Unplaced(_explain_missing(module, folders)) from None
        raise  # A bug in the user's module keeps its traceback.


def _explain_missing(module: str, folders: list[str]) -> str:
    parent, _, last = module.rpartition(".")
    if last == "py":
        return f"Leave out the .py: import {parent}"
    if hasattr(sys.modules.get(parent), last):
        return f"Gin imports modules, and {last} is not one. Write: import {parent}"
    nearby = [n[:-3] for folder in folders for n in files.list_dir(folder) if n.endswith(".py")]
    return (
        f"There is no module '{module}' in {' or '.join(folders)}, or among the installed "
        f"packages.{did_you_mean(module, nearby)} Put it there, or add its folder to PYTHONPATH."
    )


def _explain_shadowed(module: str, folders: list[str]) -> str | None:
    """A warning if Python passed over the user's file, because another module has its name."""
    name = module.partition(".")[0]
    paths = [os.path.join(folder, f"{name}.py") for folder in folders]
    path = next(filter(os.path.isfile, paths), None)
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if path is None or (loaded and os.path.realpath(loaded) == os.path.realpath(path)):
        return None
    return f"{path} was not imported, since '{name}' is already {loaded or 'built in'}. Rename it."
