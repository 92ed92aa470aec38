"""Runs t2r's command line in a process of its own, since the old names stay once they are on."""

import os
import pathlib
import sys

from tests.forks import Forked

CHECKOUT = pathlib.Path(__file__).parent / "checkout"


def t2r(folder, *arguments, on_path=True, env=None):
    """Returns the exit code and all that was printed."""
    log = folder / "log"
    log.unlink(missing_ok=True)
    env = {"CHECKOUT": str(CHECKOUT) if on_path else "", **(env or {})}
    return Forked(__name__, arguments, log, folder, env).wait(), log.read_text()


if __name__ == "__main__":
    from t2r.cli import main

    sys.path += filter(None, [os.environ["CHECKOUT"]])
    sys.exit(main(sys.argv[1:]))
