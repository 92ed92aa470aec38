"""The types in which every format's reader describes its episodes, and their limits."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from t2r.errors import DataError

MAX_EPISODES = 1_000_000
MAX_STEPS = 1_000_000

TASK = "language_instruction"

# Whether to import a key. Each reader's `open_episodes` is told; none has to act on it.
IsWanted = Callable[[str], bool]

# What other formats call RLDS's keys. The keys below one of these are renamed with it.
_ALIASES = {
    "actions": "action",
    "obs": "observation",
    "observations": "observation",
    "next_obs": "next_observation",
    "next_observations": "next_observation",
    "next/observation": "next_observation",
    "rewards": "reward",
    "next/reward": "reward",
    "dones": "done",
    "terminals": "done",
    "next/done": "done",
}


@dataclasses.dataclass(frozen=True)
class Values:
    """An array whose size is known before it is read, so that limits are checked first.

    `read` gives an array or something like one. For images it may give an iterable of frames,
    or `EncodedFrames`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], Any]

    @classmethod
    def of(cls, array: Any) -> "Values":
        return cls(array.shape, array.dtype, lambda: array)


@dataclasses.dataclass(frozen=True)
class Content:
    """One episode's arrays, under the source's own names."""

    steps: dict[str, Values]
    metadata: dict[str, Values]
    task: str | None = None


@dataclasses.dataclass(frozen=True)
class Missing:
    """The `load` of an episode that is known to be incomplete before anything is read."""

    problem: str

    def __call__(self) -> Content:
        raise DataError(self.problem)


@dataclasses.dataclass(frozen=True)
class SourceEpisode:
    """One episode that a source lists.

    Attributes:
        origin: Its file and its name there, for messages.
        load: Called in the order of the episodes. Raises a `DataError` for a faulty one.
        splits: The splits it belongs to.
    """

    origin: str
    load: Callable[[], Content]
    splits: tuple[str, ...] = ("train",)


def store_key(name: str) -> str:
    """The key in a store for a source's name, as 'observation/state' is for 'obs.state'."""
    key = name.replace(".", "/")
    for alias, standard in _ALIASES.items():
        if key == alias or key.startswith(f"{alias}/"):
            return standard + key.removeprefix(alias)
    return key


def by_number(names: Iterable[str]) -> list[str]:
    """Sorted with 'demo_2' before 'demo_10'."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(20), name))


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise DataError(f"There are {count:,} {what}; the limit is {limit:,}.")
