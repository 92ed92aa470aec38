#!/usr/bin/env python3
"""Kills a run at random moments, and checks that it ends with an undisturbed run's weights."""

import argparse
import os
import pathlib
import random
import signal
import sys
import tempfile
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import t2r.experiment  # noqa: F401  Loaded once; each trainer is a fork that has run no op yet.
from t2r.checkpoints.folder import run_checkpoints
from t2r.cli import main as t2r_main
from t2r.compat import tf

SAVE_EVERY = 40
BINDINGS = f"""
MLPRegressionModel.hidden_sizes = (64, 64)
MLPRegressionModel.use_avg_model_params = True
tf.estimator.RunConfig.save_checkpoints_steps = {SAVE_EVERY}
tf.estimator.RunConfig.keep_checkpoint_max = 2
tf.estimator.RunConfig.log_step_count_steps = None
train_eval_model.eval_throttle_secs = 0.5
"""


def start(folder: pathlib.Path, steps: int) -> int:
    """Starts `t2r train` in a process of its own, and returns its pid."""
    pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        log = os.open(f"{folder}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for stream in (1, 2):
            os.dup2(log, stream)
        bindings = f"{BINDINGS}train_eval_model.max_train_steps = {steps}"
        code = t2r_main(
            [
                "train",
                "--gin_configs=quickstart.gin",
                f"--gin_bindings={bindings}",
                f"--model_dir={folder}",
            ]
        )
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


def newest_step(folder: pathlib.Path) -> int:
    return max((each.step for each in run_checkpoints(str(folder))), default=-1)


def run_to_the_end(folder: pathlib.Path, steps: int) -> None:
    if os.waitpid(start(folder, steps), 0)[1]:
        sys.exit(f"The run failed:\n{pathlib.Path(f'{folder}.log').read_text()}")


def run_and_kill(folder: pathlib.Path, rng: random.Random) -> None:
    """One kill in four comes while it starts. The others come among saves and exports."""
    before = newest_step(folder)
    pid = start(folder, steps=10**9)
    if rng.random() < 0.25:
        time.sleep(rng.uniform(0, 2))
    else:
        target = before + SAVE_EVERY * rng.randint(1, 3)
        while newest_step(folder) < target and not os.waitid(
            os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT
        ):
            time.sleep(0.002)
        time.sleep(rng.expovariate(1 / 0.1))
    os.kill(pid, signal.SIGKILL)
    if not os.WIFSIGNALED(os.waitpid(pid, 0)[1]) or newest_step(folder) < before:
        sys.exit(f"A restart failed or lost work:\n{pathlib.Path(f'{folder}.log').read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        killed, calm = pathlib.Path(scratch, "killed"), pathlib.Path(scratch, "calm")
        for _ in range(arguments.kills):
            run_and_kill(killed, rng)
        steps = newest_step(killed) + 2 * SAVE_EVERY
        run_to_the_end(killed, steps)
        run_to_the_end(calm, steps)
        first, second = (tf.train.load_checkpoint(str(folder)) for folder in (killed, calm))
        names = second.get_variable_to_shape_map()
        wrong = [
            n for n in names if first.get_tensor(n).tobytes() != second.get_tensor(n).tobytes()
        ]
        litter = [*killed.rglob(".t2r-*"), *killed.glob("damaged")]
        if wrong or litter:
            sys.exit(f"These variables differ: {wrong}. These were left behind: {litter}.")
    print(
        f"After {arguments.kills} kills, all {len(names)} variables at step {steps} are identical."
    )


if __name__ == "__main__":
    main()
