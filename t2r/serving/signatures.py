"""What every predictor says when a signature is unknown, or left to chance."""

from collections.abc import Collection

from t2r.errors import ExportError, did_you_mean
from t2r.log import logger


class UnknownSignatureError(ExportError):
    """The caller's mistake, which trying an older version would only hide."""


def require_signature(signature: str, choices: Collection[str], source: str) -> None:
    if signature not in choices:
        raise UnknownSignatureError(
            f"{source} has the signatures {sorted(choices)}, and no '{signature}'."
            f"{did_you_mean(signature, choices) or ' Choose one of those.'}"
        )


def warn_of_unchosen_task(tasks: Collection[str], source: str) -> None:
    """Tasks often have equal specs, so the wrong one would answer with no error."""
    if len(tasks) > 1:
        first, *others = tasks
        logger.warning(
            "%s has several tasks and no signature was given, so '%s' runs, and not %s. Choose "
            "one with signature= (--signature).",
            source,
            first,
            others,
        )
