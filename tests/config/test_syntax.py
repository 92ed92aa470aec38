"""Gin as people type and paste it."""

import gin
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from t2r.config.parsing import parse_gin
from t2r.config.syntax import check_syntax
from t2r.errors import ConfigError

LEFT, RIGHT, MINUS = "\u2018", "\u2019", "\u2212"
SPACES = st.text(" \t\u00a0\u202f\u200b", max_size=3)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(f"ant1é日 #'\"\\\n\t\u00a0{LEFT}{RIGHT}{MINUS}", max_size=120),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text("ab"), inner),
    max_leaves=6,
)


@gin.configurable
def typed(a=None, b=None, c=None):
    return a, b, c


@given(st.lists(SPACES, min_size=9, max_size=9))
def test_spaces_of_any_kind_and_amount_change_nothing(spaces):
    text = "{}typed.a{}={}'x  y'{}\n{}typed.b = \\{}\n{}2\n{}typed.c = [3,{}4]".format(*spaces)
    parse_gin(gin_bindings=text)
    assert typed() == ("x  y", 2, [3, 4])


@settings(max_examples=60)
@given(VALUES)
@example(["C:\\new\table\n1 " * 12, "x"])
def test_any_value_comes_back_from_a_saved_config(tmp_path_factory, value):
    gin.bind_parameter("typed.a", value)
    path = tmp_path_factory.getbasetemp() / "config-0.gin"
    path.write_bytes(gin.config_str().encode())
    gin.clear_config()
    parse_gin(path)
    assert typed()[0] == value


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*f"=:,-.@%#\\'\"()[]{{}} \t\n\0{LEFT}", "A", "1", "None"])))
def test_any_text_either_loads_or_is_refused_with_its_line(pieces):
    try:
        check_syntax([], ["A = " + "".join(pieces)])
    except ConfigError as error:
        assert error.message.startswith("--gin_bindings: ")
        assert "object at 0x" not in error.message


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (f"{LEFT}my démos{RIGHT}", "my démos"),
        ("\u201cit's #1\u201d", "it's #1"),
        (f"'{LEFT}true{RIGHT}\u00a0{MINUS}'", f"{LEFT}true{RIGHT}\u00a0{MINUS}"),
        (f"[{MINUS}1, 1e\u20133]", [-1, 0.001]),
        ("{'on': true, 'off': FALSE}", {"on": True, "off": False}),
        (r"'(\d+)\\new\n'", "(\\d+)\\new\n"),
        (r"r'\bold\1'", "\\bold\\1"),
        ("[('a' 'b')]", ["ab"]),
        ("\\  # why\r\n  3\r", 3),
        ("'''a \n\tb'''", "a \n\tb"),
    ],
)
def test_a_value_is_read_as_it_was_meant(text, value):
    parse_gin(gin_bindings=f"typed.a = {text}")
    assert typed()[0] == value


def test_a_block_may_mix_tabs_and_spaces():
    parse_gin(gin_bindings="  typed:  # note\n\ta = 1\n\n    b = 2\n typed.c = 3")
    assert typed() == (1, 2, 3)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (r"'data\train'", "Write a path with /"),
        (r"'C:\Users\me'", "Write a path with /"),
        (r"'old/\1'", "a pattern as r'"),
        (r"'data\'", "quote is not closed"),
        ("['state' 'image']", "no comma between 'state' and 'image'"),
        ("-%B", "cannot negate %B"),
        ("1e999", "large number"),
        ("float('inf')", "large number"),
        ("none", "None for no value, or 'none' in quotes"),
        ("Reach()", r"Write @Reach\(\)"),
        ("@typed(a=1)", "takes no arguments"),
        ("~/demos", "needs quotes"),
        ("0,5", "a number has no commas"),
        ("10k", "not a number"),
        ("(1, 2\nB = 3", r"\( is not closed"),
        ("2 \u00d7 3", "multiplication sign"),
        ("{[1]: 2}", "cannot be a key"),
    ],
)
def test_a_doubtful_value_stops_with_its_line_and_the_cure(tmp_path, text, cure):
    (tmp_path / "a.gin").write_bytes(f"B = '''\n'''\ntyped.a = {text}\n".encode())
    with pytest.raises(ConfigError, match=rf"a\.gin:3: typed.a = .*\n.*{cure}"):
        parse_gin(tmp_path / "a.gin")


def test_quotes_that_the_shell_took_are_shown_put_back():
    with pytest.raises(ConfigError, match="\"DATA='my/demos'\""):
        parse_gin(gin_bindings="DATA=my/demos")
