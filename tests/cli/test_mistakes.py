"""Slips on the command line."""

import subprocess
import sys

import pytest

from t2r.cli import main


@pytest.mark.parametrize(
    ("argv", "cure"),
    [
        ([], "Trains, exports and runs"),
        (["train", "a.gin"], "--gin_configs a.gin"),
        (["train", "--modeldir", "run"], "Did you mean '--model_dir'"),
        (["train", "--gin_bindings", "A", "=", "1"], "the flag and quotes"),
        (["data", "show", "my", "demos"], "spaces needs quotes"),
    ],
)
def test_a_wrong_command_line_gets_a_cure(capsys, argv, cure):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert cure in capsys.readouterr().err


def test_every_package_reaches_tensorflow_through_the_check_that_it_is_installed():
    script = """
import importlib, pkgutil, sys, t2r
sys.modules["tensorflow"] = None
for package in pkgutil.iter_modules(t2r.__path__):
    try:
        if package.ispkg:
            importlib.import_module(f"t2r.{package.name}")
    except ImportError as error:
        print(type(error).__name__)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (set(result.stdout.split()), result.returncode) == ({"InstallError"}, 0)


def test_a_slip_in_gin_is_reported_before_tensorflow_loads():
    script = """
import sys
from t2r.cli import main
print(main(["train", "--gin_configs", "quickstrat.gin"]))
print(main(["check", "--gin_configs", "bc.gin", "--gin_bindings", "DATA=demos"]))
print(main(["export", "run", "--gin_bindings", "A = [1, 2"]))
print("tensorflow" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["1", "1", "1", "False"]
    for words in ("Did you mean 'quickstart.gin'", "DATA='demos'", "not closed"):
        assert words in result.stderr
