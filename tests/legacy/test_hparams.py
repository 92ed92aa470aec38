import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.legacy.contrib.hparam_text import parse_values
from t2r.legacy.contrib.hparams import HParamDef, HParams


def defaults():
    return HParams(n=1, rate=0.5, on=False, name="a", sizes=[1], free=None)


@given(st.integers(), st.floats(allow_nan=False), st.booleans(), st.text("ab/. ").map(str.strip))
def test_parse_reads_what_python_prints(n, rate, on, name):
    parsed = defaults().parse(f"n={n}, rate = {rate},on={on},name={name},sizes={[n, 2]}")
    assert parsed.values() == {
        "n": n,
        "rate": rate,
        "on": on,
        "name": name,
        "sizes": [n, 2],
        "free": None,
    }


@given(st.lists(st.sampled_from(["n", "on", "sizes", "=", "[", "]", ",", "1", " ", "n=1"])))
def test_any_text_keeps_the_types_or_is_a_value_error(words):
    try:
        parsed = defaults().parse("".join(words))
    except ValueError:
        return
    assert (type(parsed.n), type(parsed.on), type(parsed.sizes)) == (int, bool, list)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n=1.5", "Could not parse"),
        ("n=1,n=2", "Multiple assignments"),
        ("m=1", "Unknown hyperparameter"),
        ("sizes=1", "Must pass a list"),
        ("n=[1]", "Must not pass a list"),
        ("n", "Malformed"),
    ],
)
def test_a_wrong_text_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        defaults().parse(text)


def test_indexed_values_come_as_a_dict():
    assert parse_values("a[2]=5,b=1,a[0]=3", {"a": int}, True) == {"a": {2: 5, 0: 3}}


def test_a_value_is_converted_only_where_it_keeps_its_meaning():
    changed = defaults().parse_json('{"rate": 2, "free": "x"}')
    assert (repr(changed.rate), changed.free) == ("2.0", "x")
    for name, value in [("n", 1.0), ("n", True), ("on", 1), ("name", 1), ("rate", "1")]:
        with pytest.raises(ValueError, match="Could not cast"):
            changed.set_hparam(name, value)


def test_values_survive_the_proto():
    values = {"n": 0, "rate": 0.5, "on": [True], "name": "é"}
    stored = HParams(**values).to_proto().SerializeToString()
    assert HParams(HParamDef.FromString(stored)).values() == values
