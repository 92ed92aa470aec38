"""Stateless transforms from what is stored to what a model takes, in training and in the export."""

from t2r.preprocessors.base import (
    AbstractPreprocessor,
    NoOpPreprocessor,
    SpecTransformationPreprocessor,
)

__all__ = ["AbstractPreprocessor", "NoOpPreprocessor", "SpecTransformationPreprocessor"]
