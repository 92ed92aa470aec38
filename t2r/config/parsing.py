"""Loads gin files and bindings, with errors that give the file, the line and the nearest name.

Gin's own loader resolves includes from the working directory and words its errors for developers,
so this module walks the statements of gin's parser itself.
"""

import os
from collections.abc import Sequence

import gin
from gin import config as gin_config
from gin import config_parser

from t2r import files
from t2r.compat.gin import CONFIGURABLES, Statement, file_scope, parse_context
from t2r.config import imports, macros, porting, sources
from t2r.config.parameters import is_switch, parameters_of
from t2r.config.syntax import GinText, Unplaced, read_bindings, read_file
from t2r.errors import ConfigError, did_you_mean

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
    has_files = bool(loader.bound)
    for binding in read_bindings(gin_bindings):
        loader.load(binding)
    macros.require_values(loader.bound)
    if has_files:  # Bindings alone may be for a file that is loaded later.
        macros.report_unused(loader.bound)


class _Loader(gin_config.ParserDelegate):
    def __init__(self) -> None:
        super().__init__()
        self.bound: dict[tuple[str, str, str], macros.Bound] = {}
        self._open_files: list[str] = []

    def load_file(self, path: str) -> None:
        if os.path.realpath(path) in self._open_files:
            raise ConfigError(f"{path} includes itself. Remove the include, or rename one file.")
        self._open_files.append(os.path.realpath(path))
        self.load(read_file(path))
        self._open_files.pop()

    def load(self, source: GinText) -> None:
        source.warn_of_slips()
        with file_scope():
            for statement in source.statements(self):
                try:
                    self._apply(statement, source)
                except Unplaced as error:
                    line = statement.location.line_num
                    raise source.error(line, error.message) from error.__cause__

    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> object:
        _look_up(scoped_selector.rpartition("/")[2])
        return super().configurable_reference(scoped_selector, evaluate)

    def macro(self, name: str) -> object:
        try:
            return super().macro(name)
        except ValueError as error:  # Several constants have this name.
            raise Unplaced(f"{error} Write more of its module's name.") from None

    def _apply(self, statement: Statement, source: GinText) -> None:
        if isinstance(statement, config_parser.IncludeStatement):
            self.load_file(_find_included(statement.filename, source))
        elif isinstance(statement, config_parser.ImportStatement):
            imports.run_import(statement, source)
        elif isinstance(statement, config_parser.BlockDeclaration):
            _look_up(statement.selector)
        else:
            scope, selector, parameter, value, location = statement
            if parameter:
                _check_parameter(selector, parameter)
                is_false_text = isinstance(value, str) and value.lower() == "false"
                if is_false_text and is_switch(_look_up(selector).wrapped, parameter):
                    cure = "Any text counts as true. Write False without quotes."
                    source.warn(location.line_num, cure)
                key = scope, selector, parameter
            else:
                key = "/".join(filter(None, (scope, selector))), macros.MACRO, "value"
            gin.bind_parameter(key, value)
            self.bound[key] = macros.Bound(value, source, source.place(location.line_num))


def _find_included(name: str, source: GinText) -> str:
    try:
        return sources.find_config(name, named_in=source.path)
    except ConfigError as error:
        is_old = "tensor2robot" in name.split("/")[:-1]
        raise Unplaced(porting.REPLACE_INCLUDE if is_old else error.message) from None


def _look_up(selector: str) -> gin_config.Configurable:
    try:
        configurable = parse_context().get_configurable(selector)
    except (KeyError, NameError, AttributeError) as error:  # Ambiguous, or dynamic registration.
        raise Unplaced(f"{error.args[0]} Write more of its module's name.") from None
    if configurable is None:
        depth = selector.count(".") + 1
        names = {".".join(name.split(".")[-depth:]) for name, _ in CONFIGURABLES.items()}
        hint = did_you_mean(selector, names) or " Is the `import` of its module missing?"
        raise Unplaced(f"There is no configurable named '{selector}'.{hint}")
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
        raise Unplaced(f"{selector} has no parameter '{parameter}'.{hint}")
