"""Records a policy's episodes into a store."""

import os
from typing import Self

from t2r import files
from t2r.collect.envs.types import Env
from t2r.collect.rollout.episodes import MAX_STEPS, Episode, run_episodes, start_seed
from t2r.data import EpisodeWriter
from t2r.data.episodes.store import INFO_FILE, EpisodeStore
from t2r.policies import Policy

POLICY_STEP = "policy_step"


class Recorder:
    """Numbers its starts on from the episodes that the store holds, so that none comes twice."""

    def __init__(
        self, env: Env, path: files.PathLike, seed: int = 0, max_steps: int = MAX_STEPS
    ) -> None:
        self._env, self._seed, self._max_steps = env, seed, max_steps
        self._writer = EpisodeWriter(path)
        store = open_store(path)
        self._known = set(store.schema.metadata) if store else None
        self.count = count_episodes(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def record(self, policy: Policy) -> Episode:
        """Runs one episode, which is on the disk when this returns."""
        seeds = [start_seed("collect", self._seed, self.count)]
        (episode,) = run_episodes([self._env], policy, seeds, self._max_steps)
        if self._known is None:
            self._known = {POLICY_STEP} | ({"success"} if episode.success is not None else set())
        # Every episode of a store has the same keys, so its first one decides.
        metadata = {"success": bool(episode.success), POLICY_STEP: policy.global_step}
        is_needed = {"success": episode.success, POLICY_STEP: policy.global_step >= 0}
        self._writer.write(
            episode.steps, {k: v for k, v in metadata.items() if k in self._known or is_needed[k]}
        )
        self.count += 1
        return episode


def open_store(path: files.PathLike) -> EpisodeStore | None:
    """None until a first episode has made the store."""
    folder = files.normalize(path)
    return EpisodeStore(folder) if files.exists(os.path.join(folder, INFO_FILE)) else None


def count_episodes(path: files.PathLike) -> int:
    store = open_store(path)
    return sum(shard.num_episodes for shard in store.splits.get("train", ())) if store else 0
