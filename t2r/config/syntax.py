"""Splits a file or a binding into gin's statements, and explains a line that is not one."""

import dataclasses
import os
import re
import tokenize
from collections.abc import Iterator, Sequence
from typing import Any

from gin import config_parser

from t2r import files
from t2r.config import literals, porting, sources
from t2r.config.tidying import LineError, tidy
from t2r.errors import ConfigError

_FORM = "A binding is NAME.parameter = VALUE, and a macro is NAME = VALUE."
_CURES = {  # By the start of gin's own message.
    "Expected newline.  Got": f"Write = and not a colon. {_FORM}",
    "Expected newline": (
        "A line holds one value or one import, and more follows here. A list needs [ ], a number "
        "has no commas, a comment starts with #, and gin does no arithmetic."
    ),
    "Unable to parse value": "A value is missing. Put it on this line, or end the line with \\.",
    "Expected ')'": "@NAME() takes no arguments. Bind each of them: NAME.PARAMETER = VALUE",
    "Expected ','": "A comma is missing between two values, or a bracket is not closed.",
    "Expected ':'": "A dictionary is {KEY: VALUE, ...}. For a list, write [ ].",
    "Expected indentation": "Indent the parameters that belong to the NAME: line above.",
    "Expected file path": "Write include 'FILE.gin'.",
}


class Unplaced(ConfigError):
    """An error that still lacks its file and line."""


@dataclasses.dataclass(frozen=True)
class Source:
    """The text of a file or, with no `path`, of a binding."""

    text: str
    path: str | None = None

    @property
    def is_saved(self) -> bool:
        """Whether a run wrote it, and not a person."""
        name = os.path.basename(self.path or "")
        return bool(re.fullmatch(r"(operative_)?config-\d+\.gin(\.\d+)?", name))

    def place(self, number: int) -> str:
        origin = f"{self.path}:{number}" if self.path else "--gin_bindings"
        return f"{origin}: {self._line(number)}"

    def _line(self, number: int) -> str:
        lines = self.text.rstrip().split("\n")
        line = lines[min(number, len(lines)) - 1].strip()[:200]
        return "".join(c if c.isprintable() or c.isspace() else "?" for c in line)

    def statements(self, delegate: Any) -> Iterator[Any]:
        """One at a time, since an import registers the names that later lines use."""
        line = 1
        try:
            parser = config_parser.ConfigParser(tidy(self.text, self.is_saved), delegate)
            while True:
                parser._skip_whitespace_and_comments()
                line = parser._current_location().line_num
                if (statement := parser.parse_statement()) is None:
                    return
                yield statement
        except Unplaced as error:
            line = parser._current_location().line_num
            raise ConfigError(f"{self.place(line)}\n  {error.message}") from None
        except LineError as error:
            raise self._misspelt(error.line, error.message) from None
        except SyntaxError as error:
            cure = next((_CURES[key] for key in _CURES if error.msg.startswith(key)), _FORM)
            raise self._misspelt(error.lineno or line, cure) from None
        except tokenize.TokenError:
            raise self._misspelt(line, f"This line is not complete. {_FORM}") from None
        except TypeError as error:
            if "unhashable" not in str(error):
                raise
            raise self._misspelt(line, "A list cannot be a key. Write it in ( ).") from None

    def _misspelt(self, number: int, cure: str) -> ConfigError:
        line = self._line(number)
        if (match := re.match(r"(?:import|from)\s+([\w.]+)", line)) and porting.is_old(match[1]):
            cure = porting.DELETE_IMPORT
        elif not self.path and line.startswith(("\u201c", "\u201d", "\u2018")):
            cure = "The shell does not know curly quotes. Type straight ones around the binding."
        elif not self.path and literals.NEEDS_QUOTES in cure:
            name, _, value = (part.strip() for part in line.partition("="))
            example = f"{name}='{value}'" if re.fullmatch(r"[^][(){}'\"]+", value) else "KEYS=['a']"
            quoted = f'Text needs quotes, and the shell removes one pair: "{example}".'
            cure = cure.replace(literals.NEEDS_QUOTES, quoted)
        return ConfigError(f"{self.place(number)}\n  {cure}")


def read_file(path: str) -> Source:
    return Source(sources.read_config(path), path)


def read_bindings(bindings: str | Sequence[str]) -> list[Source]:
    texts = [bindings] if isinstance(bindings, str) else bindings
    return [Source(sources.unify_line_ends(text).lstrip("\n")) for text in texts]


def check_syntax(configs: Sequence[files.PathLike], bindings: Sequence[str]) -> None:
    """Finds the mistakes that show without TensorFlow, which takes seconds to load."""
    paths = [sources.find_config(name) for name in sources.split_names(configs)]
    # Only plain files: a pipe can be read just once.
    for source in (*map(read_file, filter(os.path.isfile, paths)), *read_bindings(bindings)):
        for statement in source.statements(_AnyName()):
            is_import = isinstance(statement, config_parser.ImportStatement)
            if is_import and porting.is_old(statement.module):
                where = source.place(statement.location.line_num)
                raise ConfigError(f"{where}\n  {porting.DELETE_IMPORT}")


class _AnyName(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> None:
        return None

    def macro(self, macro_name: str) -> None:
        return None
