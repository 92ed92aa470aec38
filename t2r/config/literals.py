"""Single values in gin, as people type them. Each function returns the spelling that gin reads."""

import ast
import math
import re

from t2r.errors import ConfigError

NEEDS_QUOTES = "Text needs quotes, as in DATA = 'demos'."

_ESCAPE = re.compile(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|N\{.+?\}|.)", re.DOTALL)
_KEYWORDS = {"true": "True", "false": "False"}


def word(text: str, is_called: bool) -> str:
    if text == "None" or text.lower() in _KEYWORDS:
        return _KEYWORDS.get(text.lower(), text)
    if text.lower() in ("none", "null"):  # Some settings take the text 'none'.
        raise ConfigError(f"Write None for no value, or '{text}' in quotes for the text.")
    if text.lower().rpartition(".")[2] in ("inf", "nan") or (text == "float" and is_called):
        raise _not_finite()
    if is_called:
        raise ConfigError(f"A configurable needs an @ before it. Write @{text}().")
    raise ConfigError(
        f"{text} is not a value. {NEEDS_QUOTES} A configurable is @{text}, and a macro %{text}."
    )


def number(text: str) -> str:
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise ConfigError(
            f"{text} is not a number, such as 10000, 0.5 or 1e-3. If it is text, add quotes."
        ) from None
    if value == math.inf:  # Gin would leave it out of the saved config.
        raise _not_finite()
    return text


def _not_finite() -> ConfigError:
    return ConfigError("Gin cannot save infinity or NaN. Write a large number, such as 1e38.")


def string(text: str, is_exact: bool) -> str:
    """`text` has its quotes. Unless `is_exact`, an escape that looks unintended is refused."""
    prefix = re.split("['\"]", text)[0].lower()
    if "f" in prefix:
        raise ConfigError("Gin has no f-strings. Write the whole text.")
    if "r" in prefix:
        return text

    def escape(match: re.Match[str]) -> str:
        code, following = match[1], text[match.end()]
        if len(code) > 1 or code in "\\'\"\n":
            return match[0]
        if code not in "abfvntr01234567xuUN":  # As in '\d+'. Python would warn of it.
            return f"\\{match[0]}"
        is_usual = code in "ntr" and not re.match(r"\w", following)
        if code not in "xuUN" and (is_exact or is_usual or "b" in prefix):
            return match[0]
        raise ConfigError(
            f"In quotes, \\{code} is an escape, and the backslash is lost. Write a path with /, "
            "and a pattern as r'...'. For a real line break or tab, write \\x0a or \\x09."
        )

    return _ESCAPE.sub(escape, text)


def curly_string(text: str) -> str:
    """Text between the quotes that a word processor or a web page puts in."""
    inside = text[1:-1]
    quote = '"' if "'" in inside else "'"
    if quote in inside or inside.endswith("\\"):
        raise ConfigError("Replace the curly quotes with straight ones.")
    return string(f"{quote}{inside}{quote}", is_exact=False)
