"""The `import` lines of a gin file."""

import importlib
import os
import sys

from gin.config_parser import ImportStatement

from t2r import files
from t2r.compat.gin import parse_context
from t2r.config import porting, sources
from t2r.config.syntax import GinText, Unplaced
from t2r.errors import did_you_mean


def add_module_path(folder: str) -> None:
    """Makes `folder` the first place where Python looks for modules."""
    if not files.is_remote(folder):
        sys.path[:] = [folder, *(each for each in sys.path if each != folder)]


def run_import(statement: ImportStatement, source: GinText) -> None:
    module, folders = statement.module, sources.folders_near(source.path)
    if source.is_saved:  # The folders that the run recorded come first.
        sys.path += [each for each in folders if each not in sys.path and os.path.isdir(each)]
    else:
        for folder in reversed(folders):
            add_module_path(folder)
    importlib.invalidate_caches()
    try:
        parse_context().process_import(statement)
    except Exception as error:
        if explanation := porting.explain_failed_import(error):
            raise Unplaced(explanation) from error
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise Unplaced(_explain_missing(module, folders)) from None
        raise  # A bug in the user's module keeps its traceback.
    if not source.is_saved and (warning := _explain_shadowed(module, folders)):
        source.warn(statement.location.line_num, warning)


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
