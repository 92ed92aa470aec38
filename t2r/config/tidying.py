"""Rewrites gin as people type and paste it into what gin's parser reads, line for line.

Python's tokenizer, which gin uses, differs between versions on just this kind of text.
"""

import re
import unicodedata

from t2r.config import literals
from t2r.errors import ConfigError

_SPACE = r"(?:[^\S\n]|[\u200b\u2060\ufeff])"  # With those that have no width.
_DASHES = "\u2212\u2013"
_TOKEN = re.compile(
    rf"""
      (?P<comment>\#.*)
    | (?P<string>[bBrRuUfF]{{0,2}}(?:
          (?P<triple>'''|\"\"\")(?:\\[\s\S]|[^\\])*?(?P=triple)
        | (?P<quote>['"])(?:\\[\s\S]|[^\\\n])*?(?P=quote)))
    | (?P<curly>[\u2018\u2019][^\u2018\u2019\n]*[\u2018\u2019]
        | [\u201c-\u201e][^\u201c-\u201e\n]*[\u201c\u201d])
    | (?P<continuation>\\{_SPACE}*(?:\#.*)?\n)
    | (?P<space>{_SPACE}+)
    | (?P<reference>[@%]{_SPACE}*[\w./]+)
    | (?P<number>\.?[0-9](?:[eE][-+{_DASHES}]|[\w.])*)
    | (?P<word>\w[\w./]*)
    | (?P<sign>[\s\S])
    """,
    re.VERBOSE,
)
_PLAIN = str.maketrans(_DASHES, "--")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class LineError(ConfigError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def tidy(text: str, is_exact: bool = False) -> str:
    """`is_exact` is for text that gin wrote, where what looks like a slip is meant."""
    tidier = _Tidier(is_exact)
    pieces = []
    for match in _TOKEN.finditer(text + "\n"):
        try:
            pieces.append(tidier.rewrite(match))
        except LineError:
            raise
        except ConfigError as error:
            raise LineError(tidier.line, error.message) from None
        tidier.line += match[0].count("\n")
    tidier.require_closed()
    return "".join(pieces)


class _Tidier:
    def __init__(self, is_exact: bool) -> None:
        self.line = 1
        self._is_exact = is_exact
        self._statement: list[tuple[str, str]] = []  # The kind and text of its tokens so far.
        self._brackets: list[tuple[str, int]] = []  # The open ones, with their lines.
        self._indent = 0
        self._block_indent: int | None = None  # That of the `NAME:` line, while in its block.

    def rewrite(self, match: re.Match[str]) -> str:
        kind, text = match.lastgroup or "", match[0]
        if kind == "comment":
            return ""
        if kind == "continuation":
            return " \\\n" if self._statement else "\n"
        if kind == "space":
            if not self._statement:
                self._indent = len(re.sub(r"\S", "", text).expandtabs())
            return " " if self._statement and re.search(r"\s", text) else ""
        if text == "\n":
            self._end_line()
            return text
        # Another encoding does no harm in a comment. In a value it would name the wrong file.
        if re.search("[\ufffd\0\udc80-\udcff]", text):
            raise ConfigError("This is not UTF-8 text. Save the file as UTF-8.")
        margin = "" if self._statement else self._margin(text)
        kind, text = self._token(kind, text, match.string.startswith("(", match.end()))
        self._statement.append((kind, text))
        return margin + text

    def _end_line(self) -> None:
        if self._brackets:
            return
        if self._statement[1:] == [("sign", ":")]:
            self._block_indent = self._indent
        self._statement, self._indent = [], 0

    def _margin(self, first: str) -> str:
        """Indentation has a meaning only for the parameters under a `NAME:` line."""
        block = self._block_indent
        if block is not None and self._indent > block and first.isidentifier():
            return "  "
        self._block_indent = None
        return ""

    def _token(self, kind: str, text: str, is_called: bool) -> tuple[str, str]:
        last_kind, last = self._statement[-1] if self._statement else ("", "")
        if kind in ("string", "curly"):
            is_in_list = self._brackets and self._brackets[-1][0] == "["
            if last_kind == "string" and is_in_list and not self._is_exact:
                raise ConfigError(
                    f"There is no comma between {last} and {text}, so they would be joined. Add "
                    "one, or put the two in parentheses to join them."
                )
            if kind == "curly":
                return "string", literals.curly_string(text)
            return kind, literals.string(text, self._is_exact)
        if kind == "reference" and last == "-":  # Gin would drop the sign.
            raise ConfigError(f"Gin cannot negate {text}. Write the negative number itself.")
        if kind == "word" and (last == "=" or last == "include" or self._brackets):
            if self._brackets and last_kind != "sign":
                self._refuse_missing_comma()
            if last == "(" and self._statement[-2:-1] and self._statement[-2][0] == "reference":
                raise _no_arguments(self._statement[-2][1])
            return kind, literals.word(text, is_called)
        if kind == "number":
            return kind, literals.number(text.translate(_PLAIN))
        if kind == "sign":
            return kind, self._sign(text.translate(_PLAIN), last)
        return kind, text

    def _refuse_missing_comma(self) -> None:
        bracket, line = self._brackets[-1]
        raise LineError(line, f"The {bracket} is not closed, or a comma is missing inside it.")

    def _sign(self, sign: str, last: str) -> str:
        if sign in _CLOSERS:
            self._brackets.append((sign, self.line))
        elif sign in _CLOSERS.values():
            if not self._brackets or _CLOSERS[self._brackets.pop()[0]] != sign:
                raise ConfigError(f"The {sign} matches no bracket before it. Check the brackets.")
        elif sign in "'\"\u2018\u2019\u201c\u201d":
            raise ConfigError(
                "A quote is not closed. Use straight quotes, with no backslash before the last."
            )
        elif last == "=" and sign in "~./$\\":
            raise ConfigError(literals.NEEDS_QUOTES)
        elif sign == "\\" or not (sign.isascii() and sign.isprintable()):
            name = unicodedata.name(sign, "control character").lower()
            raise ConfigError(f"There is a stray {sign!r} ({name}). Delete it, or type it again.")
        return sign

    def require_closed(self) -> None:
        if self._brackets:
            bracket, line = self._brackets[-1]
            raise LineError(line, f"The {bracket} is not closed. Add the {_CLOSERS[bracket]}.")


def _no_arguments(reference: str) -> ConfigError:
    return ConfigError(
        f"{reference}() takes no arguments. Bind each on a line of its own: "
        f"{reference[1:]}.PARAMETER = VALUE"
    )
