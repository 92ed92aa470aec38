"""From gin files, or a run directory, to a running job. Importing it registers every built-in."""

from t2r.experiment.loading import load_config, load_model

__all__ = ["load_config", "load_model"]
