"""Collecting, training and scoring, as the commands do them, in one process."""

import dataclasses
import pathlib
import statistics
from collections.abc import Sequence
from typing import Any

from t2r.collect import make_environment
from t2r.collect.rollout.actors import open_policy
from t2r.collect.rollout.recording import Recorder
from t2r.collect.rollout.scores import score_policy
from t2r.experiment import load_config
from t2r.experiment.entry import entry_point


@dataclasses.dataclass(frozen=True)
class Bench:
    work: pathlib.Path
    seeds: Sequence[int]
    episodes: int

    def collect(
        self, env_id: str, count: int, seed: int = 0, policy: str = "expert", **options: Any
    ) -> str:
        name = "-".join(map(str, [env_id.partition("/")[2], policy, count, seed, *options]))
        path = self.work / "data" / name
        with (
            make_environment(env_id, **options) as env,
            open_policy(policy, env) as actor,
            Recorder(env, path, seed) as store,
        ):
            while store.count < count:
                store.record(actor)
        return str(path)

    def train(self, name: str, seed: int, config: str, *bindings: str) -> str:
        load_config(config, [f"tf.estimator.RunConfig.tf_random_seed = {seed}", *bindings])
        return entry_point()(model_dir=self.work / "runs" / f"{name}-{seed}").model_dir

    def success(
        self, run: str, env_id: str, seed: int, signature: str | None = None, **options: Any
    ) -> float:
        """In percent, on the starts of `t2r rollout --seed SEED`."""
        kept = pathlib.Path(run, f"{signature or 'success'}-{self.episodes}.txt")
        if not kept.exists():
            with (
                make_environment(env_id, **options) as env,
                open_policy(run, env, signature) as policy,
            ):
                kept.write_text(str(score_policy(env, policy, self.episodes, seed).success_rate))
        return 100 * float(kept.read_text())


def report(label: str, values: Sequence[float], form: str = ".1f") -> None:
    each = ", ".join(format(value, form) for value in values)
    print(f"  {label:44} {statistics.fmean(values):>8{form}}   ({each})", flush=True)
