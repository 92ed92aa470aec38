"""How a config adds hooks to training and evaluation."""

import abc
import concurrent.futures
import contextlib
import os
from typing import Any

import gin

from t2r import files
from t2r.checkpoints import folder, writing
from t2r.compat import tf1
from t2r.export import DefaultExportGenerator, LatestExporter
from t2r.models import AbstractT2RModel


class HookBuilder(abc.ABC):
    @abc.abstractmethod
    def create_hooks(self, t2r_model: AbstractT2RModel, estimator: Any) -> list[Any]:
        """Returns `SessionRunHook`s. In training, `CheckpointSaverListener`s may be among them."""


@gin.configurable(module="t2r.training")
class AsyncExportHookBuilder(HookBuilder):
    """Exports each checkpoint on another thread, while training goes on.

    Args:
        export_dir: By default `export/async` in the run directory.
        exports_to_keep: How many versions stay; None for all.
        export_generator: Sets the format; by default a SavedModel.
    """

    def __init__(
        self,
        export_dir: files.PathLike | None = None,
        exports_to_keep: int | None = 5,
        export_generator: DefaultExportGenerator | None = None,
    ) -> None:
        self._export_dir = export_dir
        self._exports_to_keep = exports_to_keep
        self._export_generator = export_generator

    def create_hooks(self, t2r_model: AbstractT2RModel, estimator: Any) -> list[Any]:
        exporter = LatestExporter(t2r_model, self._export_generator, "async", self._exports_to_keep)
        export_dir = self._export_dir or os.path.join(estimator.model_dir, "export", exporter.name)
        return [_AsyncExport(exporter, estimator, files.normalize(export_dir))]


class _AsyncExport(tf1.train.CheckpointSaverListener):
    reads_session = False

    def __init__(self, exporter: LatestExporter, estimator: Any, export_dir: str) -> None:
        self._exporter, self._estimator, self._export_dir = exporter, estimator, export_dir
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "t2r-export")
        self._exports: list[concurrent.futures.Future[None]] = []

    def after_save(self, session: Any, global_step_value: int) -> None:
        # A failed export stops training, and slow ones hold it back rather than pile up.
        while self._exports and (self._exports[0].done() or len(self._exports) > 2):
            self._exports.pop(0).result()
        if global_step_value > 0:
            hold = contextlib.ExitStack()
            newest = folder.run_checkpoints(self._estimator.model_dir)[-1]
            private = hold.enter_context(writing.held(newest.prefix))
            self._exports.append(
                self._thread.submit(self._export, hold, private, gin.current_scope())
            )

    def _export(self, hold: contextlib.ExitStack, prefix: Any, scope: list[str]) -> None:
        with hold, gin.config_scope(scope):  # Each thread has its own.
            self._exporter.export(self._estimator, self._export_dir, prefix, None, False)

    def end(self, session: Any, global_step_value: int) -> None:
        self._thread.shutdown()
        for export in self._exports:
            export.result()
