"""Stateless transforms from what is stored to what a model takes, in training and in the export."""

from t2r.preprocessors.base import (
    AbstractPreprocessor,
    NoOpPreprocessor,
    SpecTransformationPreprocessor,
)
from t2r.preprocessors.image_ops import center_crop, color_jitter, depth_noise, random_crop, resize
from t2r.preprocessors.images import ImagePreprocessor

__all__ = [
    "AbstractPreprocessor",
    "ImagePreprocessor",
    "NoOpPreprocessor",
    "SpecTransformationPreprocessor",
    "center_crop",
    "color_jitter",
    "depth_noise",
    "random_crop",
    "resize",
]
