"""Online learning in one process: collect, train on that, clear, repeat."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import gin

from t2r import files
from t2r.checkpoints import folder
from t2r.checkpoints.reader import Reader
from t2r.checkpoints.recovery import survey
from t2r.collect.envs.making import Environment, open_environment
from t2r.collect.online import tally as tallies
from t2r.collect.online.policy_checkpoints import policy_checkpoint
from t2r.collect.online.program import Online, run_session
from t2r.collect.rollout.actors import Exploration
from t2r.collect.rollout.episodes import MAX_STEPS
from t2r.compat.graphs import close_summary_writer
from t2r.config.state import bound_values
from t2r.errors import CheckpointError, ConfigError, require_counts, require_instance
from t2r.export import create_default_exporters
from t2r.log import logger
from t2r.models import AbstractT2RModel, MultiTaskModel, registered
from t2r.training import Evaluator
from t2r.training.arguments import as_list, run_config
from t2r.training.evaluation.base import CustomEvaluation
from t2r.training.evaluation.publishing import Publisher
from t2r.training.lock import trainer_lock
from t2r.training.outcome import Outcome, newest_exports
from t2r.training.run import Run
from t2r.training.signals import Interrupts


@gin.configurable(module="t2r.collect")
def train_online(
    t2r_model: AbstractT2RModel | None = None,
    env: Environment | None = None,
    model_dir: files.PathLike | None = None,
    max_train_steps: int | None = 1000,
    num_envs: int = 16,
    steps_per_round: int = 1,
    batch_size: int = 16,
    exploration: Exploration | None = None,
    max_episode_steps: int = MAX_STEPS,
    metrics: Mapping[str, tallies.Metric] | None = None,
    metric_window: int = 100,
    policy_checkpoint_steps: int = 100,
    evaluators: Sequence[Evaluator] = (),
) -> Outcome:
    """In each round, runs an episode in every environment and trains on them. It resumes.

    `tf.estimator.RunConfig` sets the seed, and the intervals of summaries and training checkpoints.

    Args:
        t2r_model: The model that acts and trains.
        env: An environment's id, or a function that makes one.
        model_dir: The run directory.
        max_train_steps: The step to train up to; None for no end.
        num_envs: How many environments act side by side.
        steps_per_round: The training steps on a round's episodes, before they are cleared.
        batch_size: How many of their steps a training step takes.
        exploration: From the model's policy to the one that collects, as `GaussianExploration`.
        max_episode_steps: Cuts a longer episode short.
        metrics: Further functions of an `Episode` to log, by name.
        metric_window: How many of the last episodes a metric is the mean of.
        policy_checkpoint_steps: The interval of the checkpoints in `policy/`.
        evaluators: They score each policy checkpoint, which is then exported. Without any, only
            the last is exported.
    """
    model = require_instance(t2r_model, AbstractT2RModel, "train_online.t2r_model")
    require_counts(
        "train_online",
        optional=("max_train_steps",),
        max_train_steps=max_train_steps,
        num_envs=num_envs,
        steps_per_round=steps_per_round,
        batch_size=batch_size,
        max_episode_steps=max_episode_steps,
        metric_window=metric_window,
        policy_checkpoint_steps=policy_checkpoint_steps,
    )
    run = Run(model, _online_config(model, model_dir), max_train_steps, Interrupts())
    tally = tallies.Tally(metrics or {}, metric_window)
    evaluators = as_list(evaluators)
    for evaluator in evaluators:
        require_instance(evaluator, Evaluator, "train_online.evaluators")
    evaluations = [CustomEvaluation(run, each.name, each) for each in evaluators]
    publisher = Publisher(run, evaluations, create_default_exporters(model), 0, 0)
    with contextlib.ExitStack() as stack:
        by_environment_steps = os.path.join(run.model_dir, tallies.BY_ENVIRONMENT_STEPS)
        for path in (run.model_dir, by_environment_steps, *(each.folder for each in evaluations)):
            stack.callback(close_summary_writer, path)
        opened = (open_environment(env, "train_online.env") for _ in range(num_envs))
        online = Online(
            run,
            list(map(stack.enter_context, opened)),
            exploration,
            max_episode_steps,
            batch_size,
            steps_per_round,
            policy_checkpoint_steps,
            tally,
            publisher,
        )
        with run.interrupts, trainer_lock(run.model_dir):
            return _train(online)


def _online_config(model: AbstractT2RModel, model_dir: files.PathLike | None) -> Any:
    if isinstance(model, MultiTaskModel):
        raise ConfigError(
            "train_online acts in one environment and trains one loss, so it takes no "
            "MultiTaskModel. Give it one task's model, or run train_eval_model beside a "
            "collect_eval_loop for each task, with collect_eval_loop.signature set to the task."
        )
    config = None if model.is_device_tpu else run_config(model, model_dir)
    if config is None or config.cluster_spec or config.train_distribute:
        raise ConfigError(
            "train_online runs on one CPU or GPU, and not on a TPU, a cluster or a distribution "
            "strategy, since it acts and trains in one session. Unset device_type, TF_CONFIG and "
            "train_distribute, or run train_eval_model beside collect_eval_loop."
        )
    if "keep_checkpoint_max" in bound_values(registered.RunConfig):
        return config
    return config.replace(keep_checkpoint_max=1)


def _train(online: Online) -> Outcome:
    run = online.run
    found = survey(run.model_dir)
    if found.newest:
        if tallies.VARIABLE not in (reader := Reader(found.newest.prefix)).entries:
            raise CheckpointError(
                f"{reader.prefix} is not from train_online. Use another --model_dir; "
                "default_init_from_checkpoint_fn.checkpoint starts a new run from its weights."
            )
        online.tally.load(reader.read(tallies.VARIABLE))
    if found.newest and run.is_last(found.step):
        logger.info(
            "%s is already finished, at step %d. Raise max_train_steps to go on.",
            run.model_dir,
            found.step,
        )
        found.repair()
    else:
        for evaluation in online.publisher.evaluations:
            evaluation.check()
        run_session(online, found)
    newest, metrics = folder.run_checkpoints(run.model_dir)[-1], online.tally.values()
    if policy := policy_checkpoint(run.model_dir, newest.step):
        online.publisher.catch_up(policy, is_final=True)
        (evaluated,) = online.publisher.scores.with_metrics([policy])
        # The plain names are for what the evaluators measure, as in any other run.
        metrics = {f"collect/{k}": v for k, v in metrics.items()} | dict(evaluated.metrics or {})
    return Outcome(
        run.model_dir, newest.step, newest.prefix, metrics, newest_exports(run.model_dir)
    )
