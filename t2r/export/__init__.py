"""From a model and a checkpoint to a SavedModel or a LiteRT model that a robot runs."""

from t2r.export.exporters import BestExporter, LatestExporter, create_default_exporters
from t2r.export.generator import DefaultExportGenerator, LiteRTExportGenerator

__all__ = [
    "BestExporter",
    "DefaultExportGenerator",
    "LatestExporter",
    "LiteRTExportGenerator",
    "create_default_exporters",
]
