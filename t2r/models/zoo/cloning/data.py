"""What the cloning model takes from its data: the specs, and the statistics to normalise by."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from t2r.compat import tf
from t2r.data import EpisodeInputGenerator
from t2r.errors import ConfigError, DataError, did_you_mean
from t2r.numerics import NumpyRunningStatistics
from t2r.preprocessors.images import is_image
from t2r.specs import ExtendedTensorSpec

Specs = dict[str, ExtendedTensorSpec]


def describe(specs: Specs) -> dict[str, dict[str, Any]]:
    """The specs that a network can take, as plain values that a gin file can hold."""
    return {
        key: {"shape": tuple(spec.shape), "dtype": spec.dtype.name}
        | ({"data_format": spec.data_format} if spec.data_format else {})
        for key, spec in specs.items()
        if spec.dtype != tf.string and spec.shape.is_fully_defined()
    }


def select(keys: Iterable[str], patterns: str | Sequence[str], setting: str) -> list[str]:
    """The sorted keys that are named, lie under a name, or match one as a glob."""
    keys, chosen = sorted(keys), set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = [
            key
            for key in keys
            if f"{key}/".startswith(f"{pattern}/") or fnmatch.fnmatchcase(key, pattern)
        ]
        if not found:
            raise ConfigError(
                f"BehaviorCloningModel.{setting} has '{pattern}', which matches none of {keys}."
                f"{did_you_mean(pattern, keys)} Set it to keys from that list."
            )
        chosen.update(found)
    if not chosen:
        raise ConfigError(f"BehaviorCloningModel.{setting} is empty. Choose from {keys}.")
    return sorted(chosen)


def shrunk(spec: ExtendedTensorSpec, longest_side: int) -> tuple[int, ...]:
    """A spec's shape, where an image is scaled down to fit a square."""
    if not is_image(spec) or max(spec.shape[-3:-1]) <= longest_side:
        return tuple(spec.shape)
    *frames, height, width, channels = spec.shape
    sides = (max(round(side * longest_side / max(height, width)), 8) for side in (height, width))
    return (*frames, *sides, channels)


def statistics_shape(spec: ExtendedTensorSpec) -> tuple[int, ...]:
    """An image has statistics for each channel, which hold at any size and crop."""
    return tuple(spec.shape[-1:] if is_image(spec) else spec.shape)


def measure(
    episodes: EpisodeInputGenerator, specs: Mapping[str, ExtendedTensorSpec]
) -> dict[str, NumpyRunningStatistics]:
    """One pass over the steps that training samples."""
    measured = {key: NumpyRunningStatistics(statistics_shape(spec)) for key, spec in specs.items()}
    for steps in episodes.training_steps(list(specs)) if specs else ():
        for key, values in steps.items():
            if values.shape[1:] != tuple(specs[key].shape):
                raise DataError(
                    f"'{key}' has shape {values.shape[1:]} in some episodes, but the model takes "
                    f"{specs[key].shape}. Mix only stores that agree, or leave the key out."
                )
            if not np.isfinite(values).all():
                raise DataError(
                    f"'{key}' has NaN or infinite values in the training episodes; `t2r data show` "
                    "names the columns. Mend the data, or leave the key out."
                )
            for part in values if is_image(specs[key]) else [values]:
                measured[key].push(part)
    return measured


def check_classes(episodes: EpisodeInputGenerator, counts: Mapping[str, int]) -> None:
    """A one-hot code would turn a number out of its range into zeros, in silence."""
    for steps in episodes.training_steps(list(counts)):
        for key, values in steps.items():
            if (stray := values[~np.isin(values, np.arange(counts[key]))]).size:
                raise DataError(
                    f"'{key}' has the value {stray[0]}, but the model takes whole numbers from 0 "
                    f"to {counts[key] - 1}. Check BehaviorCloningModel.one_hot and "
                    "CategoricalHead.num_classes."
                )
