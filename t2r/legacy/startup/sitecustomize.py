"""Python runs this before the program of `t2r run`. Any other Python that it starts does too."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    # The installation's own sitecustomize, which this one hides.
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", this)

    if os.environ.get("T2R_RUN_PREFIX") != sys.prefix:
        return  # A tool with a Python of its own, such as gsutil.
    # t2r may be a checkout that only the command's working directory made visible.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(here))))
    importlib.import_module("t2r")
    del sys.path[0]

    from t2r import legacy
    from t2r.legacy import version1

    version1.OWN_PACKAGES.add(os.environ["T2R_RUN_PACKAGE"])
    legacy.enable(tf1=bool(os.environ["T2R_RUN_TF1"]))


if __name__ == "sitecustomize":
    _start()
