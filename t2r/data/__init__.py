"""Input generators: batches that match a model's specs, in an order set by the seed and step."""

from t2r.data.generator import AbstractInputGenerator
from t2r.data.records import DefaultRecordInputGenerator, WeightedRecordInputGenerator
from t2r.data.synthetic import DefaultConstantInputGenerator, DefaultRandomInputGenerator

__all__ = [
    "AbstractInputGenerator",
    "DefaultConstantInputGenerator",
    "DefaultRandomInputGenerator",
    "DefaultRecordInputGenerator",
    "WeightedRecordInputGenerator",
]
