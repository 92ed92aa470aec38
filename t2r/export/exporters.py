"""Exporters decide which checkpoints become exports. They have `tf.estimator.Exporter`'s interface.

Each decides from the versions on disk, so a restart, or a second call, changes nothing.
"""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import gin

from t2r.checkpoints.reader import fingerprint
from t2r.checkpoints.retention import rank, require_metric
from t2r.errors import ConfigError
from t2r.export import versions
from t2r.export.generator import DefaultExportGenerator, LiteRTExportGenerator
from t2r.manifest.export import Manifest
from t2r.models.parts import Model


class LatestExporter:
    """Exports every checkpoint that it is given, to `export/NAME`.

    Args:
        exports_to_keep: How many versions stay; None for all.
    """

    def __init__(
        self,
        t2r_model: Model,
        export_generator: DefaultExportGenerator | None = None,
        name: str = "latest",
        exports_to_keep: int | None = 5,
    ) -> None:
        if exports_to_keep is not None and exports_to_keep < 1:
            raise ConfigError(f"exports_to_keep is {exports_to_keep}; expected 1 or more, or None.")
        self.name = name
        self._model = t2r_model
        self._generator = export_generator or DefaultExportGenerator()
        self._exports_to_keep = exports_to_keep

    def export(
        self,
        estimator: Any,
        export_path: str,
        checkpoint_path: str,
        eval_result: Mapping[str, Any] | None,
        is_the_final_export: bool,
    ) -> str | None:
        """Returns the new version's path, or None if there was no need for one."""
        metrics = {
            k: float(v) for k, v in (eval_result or {}).items() if isinstance(v, numbers.Real)
        }
        metrics.pop("global_step", None)
        if not self._wants(checkpoint_path, metrics, versions.newest_manifest(export_path)):
            return None
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        path = self._generator.export(
            self._model, checkpoint_path, export_path, estimator.model_dir, finite
        )
        versions.keep_newest(export_path, self._exports_to_keep)
        return path

    def _wants(self, checkpoint: str, metrics: dict[str, float], newest: Manifest | None) -> bool:
        return newest is None or newest.checkpoint != fingerprint(checkpoint)


class BestExporter(LatestExporter):
    """Exports a checkpoint that beats the last best one in `metric`. The loss settles ties."""

    def __init__(
        self,
        t2r_model: Model,
        export_generator: DefaultExportGenerator | None = None,
        name: str = "best",
        exports_to_keep: int | None = 5,
        metric: str = "loss",
        higher_is_better: bool = False,
    ) -> None:
        super().__init__(t2r_model, export_generator, name, exports_to_keep)
        self._metric = metric
        self._higher_is_better = higher_is_better

    def _wants(self, checkpoint: str, metrics: dict[str, float], newest: Manifest | None) -> bool:
        if not metrics:  # A run without evaluation.
            return False
        require_metric(self._metric, metrics, "The metric of the best export")
        new, best = (
            rank(each, self._metric, self._higher_is_better)
            for each in (metrics, newest.metrics if newest else {})
        )
        return new < best


@gin.configurable(module="t2r.export", denylist=["t2r_model", "export_generator"])
def create_default_exporters(
    t2r_model: Model,
    export_generator: DefaultExportGenerator | None = None,
    metric: str = "loss",
    higher_is_better: bool = False,
    exports_to_keep: int | None = 5,
    litert: bool = False,
) -> list[LatestExporter]:
    """`export/latest`, `export/best` by `metric` and, if asked for, `export/litert`."""
    generator = export_generator or DefaultExportGenerator()
    exporters = [
        LatestExporter(t2r_model, generator, "latest", exports_to_keep),
        BestExporter(t2r_model, generator, "best", exports_to_keep, metric, higher_is_better),
    ]
    if litert:
        exporters.append(
            LatestExporter(t2r_model, LiteRTExportGenerator(), "litert", exports_to_keep)
        )
    return exporters
