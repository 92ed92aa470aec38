"""Recognises what a config brought along from Tensor2Robot, and points to the porting guide."""

import traceback

DELETE_IMPORT = (
    "t2r registers its own configurables and TensorFlow's without an import. Delete this line; "
    "docs/porting.md lists the names that changed."
)
REPLACE_INCLUDE = (
    "Tensor2Robot's gin files are not part of t2r. Copy the bindings that you need from that "
    "file, and delete this line; docs/porting.md lists the names that changed."
)


def is_old(module: str) -> bool:
    return f"{module}.".startswith(("tensor2robot.", "gin.tf."))


def explain_failed_import(error: Exception) -> str | None:
    """Names the line of the user's Python that imports an old module, if that is what failed."""
    place, has_failed = None, isinstance(error, ImportError) and is_old(error.name or "")
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if is_old(module):  # It is installed, and fails on this TensorFlow.
            has_failed = True
            break
        if not module.startswith("importlib"):
            place = f"{frame.f_code.co_filename}:{line}"
    if not has_failed:
        return None
    return (
        f"{place} imports tensor2robot or gin.tf, which t2r replaces. Change that import; "
        "docs/porting.md gives the new one for each."
    )
