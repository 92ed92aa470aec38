"""Numbered folders that appear and disappear atomically."""

import errno
import os
import time
from collections.abc import Callable

from t2r import files
from t2r.compat.messages import as_os_errors
from t2r.errors import ExportError
from t2r.manifest.export import Manifest, list_versions, read_manifest


def publish(export_dir: str, write: Callable[[str], None]) -> str:
    """Calls `write` with a new folder's path, then makes that folder the next version."""
    files.require_checkpoint_path(export_dir)
    with (
        files.writing_to(export_dir),
        as_os_errors(export_dir),
        files.scratch_dir(export_dir) as scratch,
    ):
        for leftover in files.leftovers(export_dir):
            files.remove(leftover)
        staged = os.path.join(scratch, "version")
        write(staged)
        files.sync_tree(staged)
        version = _claim_number(staged, export_dir)
        files.sync(export_dir)
        return version


def _claim_number(staged: str, export_dir: str) -> str:
    while True:
        # The clock keeps the number growing even if every earlier version has been deleted.
        taken = [int(os.path.basename(path)) for path in list_versions(export_dir)]
        version = os.path.join(export_dir, str(max(int(time.time()), max(taken, default=0) + 1)))
        try:
            files.rename(staged, version)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # Else another exporter won.
                raise
        else:
            return version


def keep_newest(export_dir: str, count: int | None) -> None:
    for version in list_versions(export_dir)[:-count] if count else []:
        with files.writing_to(export_dir), files.scratch_dir(export_dir) as scratch:
            files.rename(version, os.path.join(scratch, "version"))


def newest_manifest(export_dir: str) -> Manifest | None:
    for version in reversed(list_versions(export_dir)):
        try:
            return read_manifest(version)
        except ExportError:
            continue
    return None
