"""Gets the facts out of TensorFlow's errors, whose wording is not a stable interface."""

import contextlib
import errno
import re
from collections.abc import Iterator

from t2r.compat import tf

_ERRNOS = {
    tf.errors.NOT_FOUND: errno.ENOENT,
    tf.errors.ALREADY_EXISTS: errno.EEXIST,
    tf.errors.PERMISSION_DENIED: errno.EACCES,
    tf.errors.UNAUTHENTICATED: errno.EACCES,
}


@contextlib.contextmanager
def as_os_errors(path: str) -> Iterator[None]:
    """Raises TensorFlow's failure to read or write `path` as the `OSError` that Python would."""
    try:
        yield
    except tf.errors.OpError as error:
        # The message is "PATH; CAUSE", and then lines that name the op.
        cause = error.message.strip().split("\n\t")[0].rpartition("; ")[2]
        raise OSError(_ERRNOS.get(error.error_code, errno.EIO), cause, path) from error


def cause_of(error: tf.errors.OpError) -> str:
    """The line of a failed `Session.run` that says why. The last line only names the op."""
    return error.message.strip().splitlines()[-2:][0].strip()


def ops_that_litert_lacks(conversion_error: Exception) -> list[str]:
    return sorted(set(re.findall(r"'tf\.(\w+)' op", str(conversion_error))))
