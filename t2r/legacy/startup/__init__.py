"""Turns the old names on as a new Python process starts, and in those that it starts in turn.

This folder goes on `PYTHONPATH`, where Python finds its `sitecustomize`. Keep it free of other
modules, since a program could import them by accident.
"""

import os
import sys


def environment(tf1: bool, module: str | None) -> dict[str, str]:
    """The environment variables for a program. `module` is its name, if it is run with `-m`."""
    paths = [os.path.dirname(os.path.abspath(__file__)), os.environ.get("PYTHONPATH")]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "T2R_RUN_PREFIX": sys.prefix,
        "T2R_RUN_TF1": "1" if tf1 else "",
        "T2R_RUN_PACKAGE": (module or "").partition(".")[0],
    }
