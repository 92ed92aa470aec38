"""The one session in which a model collects and trains, with the hooks of ordinary training."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from t2r.checkpoints.reader import Reader
from t2r.checkpoints.recovery import Survey
from t2r.checkpoints.saver import CheckedSaver, registered_saver, saved_tensors
from t2r.collect.online import tally as tallies
from t2r.collect.online.experience import Experience
from t2r.collect.online.live import LivePredictor
from t2r.collect.online.policy_checkpoints import PolicyCheckpointHook
from t2r.collect.rollout.actors import Exploration, exploring, fit_policy
from t2r.collect.rollout.episodes import blank_steps, run_episodes, start_seed
from t2r.compat import TRAIN, tf, tf1
from t2r.errors import ModelError
from t2r.log import logger
from t2r.numerics.seeds import derive_seed, seed_or_random
from t2r.training.evaluation.publishing import Publisher
from t2r.training.fast_loop.loop import StepByStep
from t2r.training.fast_loop.speed import TrainingSpeed, with_threading
from t2r.training.hooks.progress import ProgressHook
from t2r.training.hooks.recording import StartRecordHook, SummaryHook
from t2r.training.hooks.saving import CheckpointHook, Saving
from t2r.training.hooks.steps import Steps
from t2r.training.run import Run


@dataclasses.dataclass(frozen=True)
class Online:
    """The settings of `train_online`, checked."""

    run: Run
    envs: Sequence[Any]
    exploration: Exploration | None
    max_episode_steps: int
    batch_size: int
    steps_per_round: int
    policy_checkpoint_steps: int
    tally: tallies.Tally
    publisher: Publisher


def run_session(online: Online, found: Survey) -> None:
    """Collects and trains up to the last step. The caller holds the lock."""
    run, speed = online.run, TrainingSpeed()
    with tf.Graph().as_default() as graph:
        tf1.set_random_seed(run.config.tf_random_seed)
        tf1.train.get_or_create_global_step()
        tally_saver = tallies.TallySaver(online.tally)
        experience = Experience(run.model, blank_steps(online.envs[0]), online.batch_size)
        params = {"batch_size": online.batch_size}
        spec = run.model.model_fn(experience.features, experience.labels, TRAIN, run.config, params)
        predictor = LivePredictor(run.model, experience.optional_features)
        saver = CheckedSaver(registered_saver(spec.scaffold), resuming=True)
        saved = saved_tensors(saver, graph)
        if all(each.name != tallies.VARIABLE for each in saved):
            raise ModelError(f"The model's Saver must save the variable '{tallies.VARIABLE}' too.")
        if found.newest:
            reader = Reader(found.newest.prefix)
            saver.check(graph, reader)
            logger.info("Resuming from %s", reader.prefix)
        found.repair()

        steps = Steps(run, found.step)
        steps.attach(_CollectingStep(online, steps, spec, experience, predictor))
        # Only policy checkpoints are evaluated and exported.
        saving = Saving((), speed.background_saving, Publisher(run, (), (), 0, 0))
        checkpoints = CheckpointHook(run, steps, saving, found.step if found.newest else None)
        checkpoints.attach(saver, [tally_saver])
        period, names = online.policy_checkpoint_steps, predictor.saved_names
        progress = ProgressHook(run, steps)
        hooks = [
            steps,
            StartRecordHook(run, steps, experience.optional_features),
            SummaryHook(run, steps),
            tallies.TallyHook(run, steps, online.tally),
            progress,
            PolicyCheckpointHook(run, steps, online.publisher, period, saved, names),
            checkpoints,
            # Last, so that the operative config has what the first evaluation used.
            *spec.training_hooks,
            *spec.training_chief_hooks,
        ]
        creator = tf1.train.ChiefSessionCreator(
            tf1.train.Scaffold(saver=saver, copy_from_scaffold=spec.scaffold),
            config=with_threading(speed, run.config.session_config),
            checkpoint_filename_with_path=found.newest and found.newest.prefix,
        )
        try:
            with tf1.train.MonitoredSession(creator, hooks) as session:
                while not session.should_stop():
                    session.run([])  # `steps` adds the train op and its feed.
        finally:
            progress.end()
            checkpoints.close()


class _CollectingStep(StepByStep):
    """Feeds each training step, and first collects new episodes where a round begins."""

    def __init__(
        self,
        online: Online,
        steps: Steps,
        spec: Any,
        experience: Experience,
        predictor: LivePredictor,
    ) -> None:
        self._online, self._steps = online, steps
        self._experience, self._predictor = experience, predictor
        self._seed = seed_or_random(online.run.config.tf_random_seed)
        self._tally_summary = tf1.placeholder(tf.string, [])
        own = spec.scaffold.summary_op
        summaries = tf1.get_collection(tf1.GraphKeys.SUMMARIES) if own is None else [own]
        merged = tf1.summary.merge([self._tally_summary, *summaries])
        super().__init__(spec.train_op, spec.loss, merged)

    def start(self, session: Any) -> None:
        online = self._online
        self._predictor.start(session)
        greedy = fit_policy(self._predictor, online.envs[0], type(online.run.model).__name__)
        self._policy = exploring(greedy, online.exploration, "train_online.exploration")
        self._feed: dict[tf.Tensor, Any] = {}

    def plan(self, session: Any, limit: int) -> tuple[int, dict[tf.Tensor, Any]]:
        if not self._feed or self._steps.step % self._online.steps_per_round == 0:
            self._collect()
        return 1, self._feed | self._experience.next_feed()

    def _collect(self) -> None:
        envs, tally = self._online.envs, self._online.tally
        self._predictor.global_step = self._steps.step
        seeds = [start_seed("collect", self._seed, tally.episodes + n) for n in range(len(envs))]
        episodes = run_episodes(envs, self._policy, seeds, self._online.max_episode_steps)
        tally.add(episodes)
        self._experience.replace(episodes, derive_seed("order", self._seed, self._steps.step))
        self._feed = {self._tally_summary: tally.summary().SerializeToString()}
