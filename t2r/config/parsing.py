"""Loads gin files and bindings, with errors that give the file, the line and the nearest name.

Gin's own loader resolves includes from the working directory and words its errors for developers,
so this module walks the statements of gin's parser itself.
"""

import importlib
import os
import sys
import tokenize
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gin
from gin import config as gin_config
from gin import config_parser

from t2r import files
from t2r.config import sources
from t2r.config.parameters import parameters_of
from t2r.errors import ConfigError, did_you_mean

_COMMAND_LINE = "--gin_bindings"
_OLD_MODULES = ("tensor2robot", "gin.tf")

gin.constant("t2r.PICK_PLACE_DEMOS", os.path.join(sources.bundled_dir(), "pick_place_demos"))


def parse_gin(
    gin_configs: files.PathLike | Sequence[files.PathLike] = (),
    gin_bindings: str | Sequence[str] = (),
) -> None:
    """Loads files, then bindings, on top of the current gin config.

    A file is a path or the name of a bundled config. `include` and `import` look beside the file
    that holds them, and then in the working directory.
    """
    loader = _Loader()
    for name in sources.split_names(gin_configs):
        loader.load_file(sources.find_config(name))
    for binding in [gin_bindings] if isinstance(gin_bindings, str) else gin_bindings:
        loader.load(binding, _COMMAND_LINE)
    loader.check_macros()


def add_module_path(folder: str) -> None:
    if folder not in sys.path and not files.is_remote(folder):
        sys.path.insert(0, folder)


class _Loader(gin_config.ParserDelegate):
    def __init__(self) -> None:
        super().__init__()
        self._open_files: list[str] = []
        self._bound: dict[tuple[str, str, str], tuple[str, Any]] = {}  # Place and value.

    def load_file(self, path: str) -> None:
        if path in self._open_files:
            raise ConfigError(f"{path} includes itself. Remove the include, or rename one file.")
        self._open_files.append(path)
        self.load(sources.read_config(path), path)
        self._open_files.pop()

    def load(self, text: str, origin: str) -> None:
        text = text.strip() if origin == _COMMAND_LINE else text
        lines = text.split("\n")

        def place(number: int | None) -> str:
            line = lines[min(number or 1, len(lines)) - 1].strip()
            return f"{origin}{'' if origin == _COMMAND_LINE else f':{number}'}: {line}"

        with gin_config._parse_scope() as context:
            for statement in self._statements(text, place):
                where = place(statement.location.line_num)
                try:
                    self._apply(statement, context, where)
                except _Unplaced as error:
                    raise ConfigError(f"{where}\n  {error.message}") from None
            gin_config._IMPORTS.update(context.imports)

    def _statements(self, text: str, place: Callable[[int | None], str]) -> Iterator[Any]:
        line = 1
        try:
            parser = config_parser.ConfigParser(text + "\n", self)
            while True:
                parser._skip_whitespace_and_comments()
                line = parser._current_location().line_num
                if (statement := parser.parse_statement()) is None:
                    return
                yield statement
        except _Unplaced as error:
            line = parser._current_location().line_num
            raise ConfigError(f"{place(line)}\n  {error.message}") from None
        except SyntaxError as error:
            raise ConfigError(
                f"{place(error.lineno)}\n  {error.msg} A binding is NAME.parameter = value, "
                "and text needs quotes, as in \"DATA='path'\"."
            ) from None
        except tokenize.TokenError:
            raise ConfigError(f"{place(line)}\n  A bracket or a quote is not closed.") from None

    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
        _look_up(scoped_selector.rpartition("/")[2])
        return super().configurable_reference(scoped_selector, evaluate)

    def _apply(self, statement: Any, context: Any, where: str) -> None:
        folder = os.path.dirname(self._open_files[-1]) if self._open_files else None
        if isinstance(statement, config_parser.IncludeStatement):
            try:
                path = sources.find_config(statement.filename, beside=folder)
            except ConfigError as error:
                raise _Unplaced(error.message) from None
            self.load_file(path)
        elif isinstance(statement, config_parser.ImportStatement):
            _import(statement, context, [os.getcwd(), *([folder] if folder else [])])
        elif isinstance(statement, config_parser.BlockDeclaration):
            _look_up(statement.selector)
        else:
            scope, selector, parameter, value, _ = statement
            if not parameter:
                scope, selector, parameter = (
                    "/".join(filter(None, (scope, selector))),
                    "gin.macro",
                    "value",
                )
            else:
                _check_parameter(selector, parameter)
            gin.bind_parameter((scope, selector, parameter), value)
            self._bound[scope, selector, parameter] = where, value

    def check_macros(self) -> None:
        defined = {scope for scope, selector in gin_config._CONFIG if selector == "gin.macro"}
        for key, (where, value) in self._bound.items():
            for reference in gin_config.iterate_references(value):
                name = "/".join(reference.scopes)
                if reference.selector == "gin.macro" and name not in defined:
                    raise ConfigError(
                        f"{where}\n  {name} has no value.{did_you_mean(name, defined)} "
                        f"Give it one, as in: --gin_bindings \"{name}='...'\""
                    )
                if reference.selector == "gin.constant" and name == "gin.REQUIRED":
                    scope, selector, parameter = key
                    name = scope if selector == "gin.macro" else f"{selector}.{parameter}"
                    raise ConfigError(
                        f"{where}\n  {name} is required. Give it a value, as in: "
                        f"--gin_bindings \"{name}='...'\""
                    )


class _Unplaced(ConfigError):
    """An error that still lacks its file and line."""


def _look_up(selector: str) -> Any:
    try:
        configurable = gin_config._parse_context().get_configurable(selector)
    except (KeyError, NameError, AttributeError) as error:  # Ambiguous, or dynamic registration.
        raise _Unplaced(f"{error.args[0]} Write more of its module's name.") from None
    if configurable is None:
        depth = selector.count(".") + 1
        names = {".".join(name.split(".")[-depth:]) for name, _ in gin_config._REGISTRY.items()}
        hint = did_you_mean(selector, names) or " Is the `import` of its module missing?"
        raise _Unplaced(f"There is no configurable named '{selector}'.{hint}")
    return configurable


def _check_parameter(selector: str, parameter: str) -> None:
    configurable = _look_up(selector)
    names, complete = parameters_of(configurable.wrapped)
    allowed = [
        name
        for name in configurable.allowlist or names
        if name not in (configurable.denylist or ())
    ]
    if parameter not in allowed and (complete or parameter in names or configurable.allowlist):
        hint = did_you_mean(parameter, allowed) or f" It takes: {', '.join(allowed) or 'none'}."
        raise _Unplaced(f"{selector} has no parameter '{parameter}'.{hint}")


def _import(statement: Any, context: Any, folders: list[str]) -> None:
    module = statement.module
    if module.startswith(_OLD_MODULES) and module not in sys.modules:
        raise _Unplaced(
            "t2r registers its own configurables and TensorFlow's without an import. Delete this "
            "line; docs/porting.md lists the names that changed."
        )
    for folder in folders:
        add_module_path(folder)
    importlib.invalidate_caches()
    try:
        context.process_import(statement)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The user's module itself imports something that is missing.
        raise _Unplaced(
            f"There is no module '{module}' in {' or '.join(dict.fromkeys(folders))}, or among "
            "the installed packages. Put it there, or add its folder to PYTHONPATH."
        ) from None
