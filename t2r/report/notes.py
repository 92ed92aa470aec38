"""What a page lacks, and why. One damaged file costs its own part of the page and no more."""

import contextlib
from collections.abc import Iterator

from t2r.errors import T2RError


@contextlib.contextmanager
def noting(notes: list[str], path: str) -> Iterator[None]:
    """Turns a failure to read `path` into a note."""
    try:
        yield
    except T2RError as error:
        notes.append(error.message)
    except FileNotFoundError:
        pass  # Pruned just now, so it is no longer a part of the run.
    except OSError as error:
        notes.append(f"Cannot read {error.filename or path}: {error.strerror or error}.")
    except (KeyError, TypeError, AttributeError) as error:  # Valid JSON of another form.
        notes.append(f"{path} is damaged ({error!r}). Restore it from a copy.")
