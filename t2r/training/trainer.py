"""Decides what is left to train, and starts again where an attempt asks for that."""

import dataclasses

from t2r.checkpoints.folder import run_checkpoints
from t2r.checkpoints.recovery import Survey, survey
from t2r.log import logger
from t2r.training.attempt import Attempt, Training
from t2r.training.distributed import cluster
from t2r.training.fast_loop.loop import CompileFailed
from t2r.training.hooks.steps import StartMoved


def train(training: Training) -> None:
    """Trains up to the last step, from the newest intact checkpoint. The caller holds the lock."""
    run, publisher = training.run, training.saving.publisher
    found = survey(run.model_dir)
    if found.newest and run.is_last(found.step):
        logger.info(
            "%s is already finished, at step %d: nothing to train. Raise max_train_steps to go on.",
            run.model_dir,
            found.step,
        )
        found.repair()
    elif run.in_cluster:
        logger.info("worker ran %d steps", Attempt(training, found).train_in_cluster())
    else:
        for evaluation in publisher.evaluations:
            evaluation.check()
        try:
            Attempt(training, found).train()
        except StartMoved:
            return train(training)
        except CompileFailed as failure:
            logger.info("Training without XLA, which refused the step: %s", failure)
            speed = dataclasses.replace(training.speed, xla=False)
            return train(dataclasses.replace(training, speed=speed))
    for newest in run_checkpoints(run.model_dir)[-1:]:
        publisher.catch_up(newest, is_final=True)
    return None


def work(training: Training) -> None:
    """Trains as a worker of a cluster, which writes nothing."""
    run, steps = training.run, 0
    if not cluster.is_finished(run):
        newest = max(run_checkpoints(run.model_dir), default=None)
        steps = Attempt(training, Survey(run.model_dir, newest, {})).train_in_cluster()
        cluster.wait_for_the_end(run)
    print(f"worker ran {steps} steps", flush=True)
