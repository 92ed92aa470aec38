"""Records and episodes, as batches that match a model's specs, in an order set by the seed."""

from t2r.data.episodes.generator import EpisodeInputGenerator
from t2r.data.episodes.growing import GrowingEpisodeInputGenerator
from t2r.data.episodes.store import read_episodes
from t2r.data.episodes.writer import EpisodeWriter
from t2r.data.generator import AbstractInputGenerator
from t2r.data.records.generators import DefaultRecordInputGenerator, WeightedRecordInputGenerator
from t2r.data.synthetic import DefaultConstantInputGenerator, DefaultRandomInputGenerator

__all__ = [
    "AbstractInputGenerator",
    "DefaultConstantInputGenerator",
    "DefaultRandomInputGenerator",
    "DefaultRecordInputGenerator",
    "EpisodeInputGenerator",
    "EpisodeWriter",
    "GrowingEpisodeInputGenerator",
    "WeightedRecordInputGenerator",
    "read_episodes",
]
