import difflib

import pytest

from t2r.checkpoints import KeepLast
from t2r.config.parsing import parse_gin
from t2r.errors import ConfigError
from tools.reference import api, page, surface


def difference(old, new):
    return "\n".join(difflib.unified_diff(old.split("\n"), new.split("\n"), lineterm="", n=0))


def test_the_reference_is_what_the_code_says():
    stored, current = page.FILE.read_text(encoding="utf-8"), page.text()
    if stored != current:
        pytest.fail(
            f"docs/reference.md has drifted. Run: {surface.REGENERATE}\n"
            + difference(stored, current),
            pytrace=False,
        )


def test_every_gin_setting_has_a_description():
    if missing := page.undescribed():
        pytest.fail(
            "Describe these under `Args:` in their docstrings or, for TensorFlow's classes, in "
            "tools/reference/tensorflow_classes.py:\n  " + "\n  ".join(missing),
            pytrace=False,
        )


def test_a_setting_that_its_docstring_leaves_out_is_found(monkeypatch):
    monkeypatch.setattr(KeepLast, "__doc__", "Keeps the newest.")
    assert "t2r.checkpoints.KeepLast.count" in page.undescribed()


def test_the_public_api_is_the_one_that_was_promised():
    stored, current = api.FILE.read_text(encoding="utf-8"), api.text()
    if broken := api.broken_promises(stored, current):
        pytest.fail(
            "This change breaks programs written against a release (docs/formats.md has the "
            "promise). Keep the old form working; do not regenerate.\n  " + "\n  ".join(broken),
            pytrace=False,
        )
    if stored != current:
        pytest.fail(
            "The public API has grown, which breaks nothing. If all of this is meant for good, "
            f"run: {surface.REGENERATE}\n" + difference(stored, current),
            pytrace=False,
        )


def test_the_reference_lists_just_the_settings_that_a_gin_file_may_bind():
    entries = surface.configurables()
    listed = {name: {each.name for each in surface.settings(entries[name])} for name in entries}
    assert {"batch_size", "path", "newest"} <= listed["t2r.data.GrowingEpisodeInputGenerator"]
    everything = set().union(*listed.values())

    def binds(name, setting):
        try:
            parse_gin([], f"{name}.{setting} = None")
        except ConfigError:
            return False
        return True

    for name in (name for name in entries if name.startswith("t2r.")):
        assert {setting for setting in everything if binds(name, setting)} == listed[name], name


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("t2r.f(a)", "t2r.f(a)\nt2r.g(b)", None),
        ("t2r.f(a)", "t2r.f(a=1, b=(2, 3))", None),
        ("t2r.f(a=1, b=gin.REQUIRED)", "t2r.f(a=1, b=2)", None),
        ("t2r.f(*, a=1)", "t2r.f(a=1)", None),
        ("gin t2r.f(*, b=1)", "gin t2r.f(*, a=0, b=1)", None),
        ("t2r go\nt2r go requires --x", "t2r go", None),
        ("t2r.f(a)\nt2r.g(b)", "t2r.f(a)", "no longer true: t2r.g"),
        ("t2r.f(a=1)", "t2r.f(a=2)", "no longer true: t2r.f has a=1"),
        ("t2r.f(a=1)", "t2r.f(b=0, a=1)", "no longer true: t2r.f takes a in place 1"),
        ("t2r.f(**kwargs)", "t2r.f()", "no longer true: t2r.f takes **kwargs"),
        ("t2r.f(a)", "t2r.f(a, b)", "new demand: t2r.f requires b"),
        ("t2r.C()", "t2r.C()\nt2r.C requires act", "new demand: t2r.C requires act"),
        ("t2r go\nt2r go --x", "t2r go\nt2r go --y", "no longer true: t2r go --x"),
    ],
)
def test_a_broken_promise_is_told_from_an_addition(old, new, broken):
    found = api.broken_promises(old, new)
    assert broken in found if broken else found == []
