"""Paths as people type them."""

import os

import pytest

from t2r import files
from t2r.data.episodes.store import EpisodeStore
from t2r.data.records.tfrecord import find_files
from t2r.errors import ConfigError, DataError

NFC, NFD = "d\u00e9mos", "de\u0301mos"


@pytest.fixture(autouse=True)
def _at_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize("typed", ["a b", "./a b/", "~/a b", " a b ", "a b/ ", "a b\r", "x/../a b"])
def test_spellings_of_one_path_agree(tmp_path, typed):
    assert files.normalize(typed) == str(tmp_path / "a b")


def test_the_ends_of_the_tree(tmp_path):
    assert [files.normalize(each) for each in ("", "..", "/", "/../a")] == [
        str(tmp_path),
        str(tmp_path.parent),
        "/",
        "/a",
    ]


def test_a_name_that_really_ends_in_a_space_keeps_it(tmp_path):
    (tmp_path / "run ").mkdir()
    assert files.normalize("run ") == str(tmp_path / "run ")


def test_a_link_keeps_its_name_and_its_parent_is_that_of_its_target(tmp_path):
    (tmp_path / "disk/runs").mkdir(parents=True)
    (tmp_path / "link").symlink_to("disk/runs")
    assert files.normalize("link/a") == str(tmp_path / "link/a")
    assert files.normalize("link/../a") == str(tmp_path / "disk/a")


@pytest.mark.parametrize(("stored", "typed"), [(NFC, NFD), (NFD, NFC)])
def test_accents_match_in_either_form(tmp_path, stored, typed):
    (tmp_path / stored).mkdir()
    (tmp_path / stored / "a.tfrecord").touch()
    assert files.normalize(f"{typed}/new") == str(tmp_path / stored / "new")
    assert find_files(f"{typed}/*.tfrecord") == [str(tmp_path / stored / "a.tfrecord")]


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("my\u00a0demos/*", "Did you mean 'my demos'"),
        ("my demos\\a", "Separate folders with /"),
        ("unplugged/a", "link to disk, which is missing"),
    ],
)
def test_a_path_that_names_nothing_gets_a_hint(tmp_path, typed, hint):
    (tmp_path / "my demos").mkdir()
    (tmp_path / "unplugged").symlink_to("disk")
    with pytest.raises(DataError, match=hint):
        find_files(typed)


@pytest.mark.parametrize("take", [files.require_checkpoint_path, EpisodeStore])
def test_a_path_that_tensorflow_cannot_spell_is_refused(take):
    with pytest.raises(ConfigError, match="needs UTF-8 paths"):
        take(os.fsdecode(b"/d\xe9mos"))
