"""What only a real process can show: signals, kills and a failing disk."""

import resource
import signal

import pytest

from t2r.manifest.metrics import read_metrics
from tests import support
from tests.forks import Forked
from tests.support import LINEAR_GIN, ROOT, saved_steps, values, wait_for

pytestmark = pytest.mark.slow


def start_training(folder, *bindings, **kwargs):
    lines = "\n".join([LINEAR_GIN, *bindings])
    return support.start_python(
        "-m", "t2r", "train", "--gin_bindings", lines, "--model_dir", folder, **kwargs
    )


def fork_training(folder, *bindings):
    flags = ["--gin_bindings", "\n".join([LINEAR_GIN, *bindings]), "--model_dir", folder]
    return Forked("t2r", ["train", *flags], folder / "log", ROOT)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_current_step(tmp_path, number):
    process = start_training(tmp_path, "train_eval_model.max_train_steps = None")
    wait_for(lambda: read_metrics(str(tmp_path)) or process.poll() is not None)
    process.send_signal(number)
    result = support.finish(process)
    assert result.returncode == 128 + number, result.stderr
    assert "Traceback" not in result.stderr
    assert saved_steps(tmp_path)[-1] >= read_metrics(str(tmp_path))[-1]["step"] > 0


def test_a_signal_during_evaluation_ends_it_without_partial_metrics(tmp_path):
    process = fork_training(
        tmp_path,
        "train_eval_model.input_generator_eval = @DefaultRandomInputGenerator()",
        "train_eval_model.eval_steps = 1000000000",
    )
    wait_for(
        lambda: (tmp_path / "eval/operative_config-10.gin").exists() or process.poll() is not None
    )
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 143
    assert saved_steps(tmp_path) == [0, 10]
    assert not (tmp_path / "eval/metrics.csv").exists()


def test_a_save_past_the_size_limit_fails_loudly_and_keeps_the_last_checkpoint(tmp_path):
    support.train(
        tmp_path, 2, support.Linear(width=100_000), create_exporters_fn=support.no_exports
    )
    process = start_training(
        tmp_path,
        "tests.Linear.width = 100000",
        "tf.train.Saver.max_to_keep = 1",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    result = support.finish(process)
    assert result.returncode == 1
    assert f"error: Cannot write to {tmp_path}: File too large" in result.stderr
    assert values(tmp_path)["global_step"] == 2
    assert not list(tmp_path.glob(".t2r-*"))


@pytest.mark.long
def test_a_run_killed_at_random_ends_with_the_undisturbed_weights():
    result = support.python(ROOT / "tools/soak.py", "--kills", 3)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "3 kills" in result.stdout


SLOW_INPUT = """
import itertools, os, signal, sys, time
from tests.support import *
from t2r.data import AbstractInputGenerator

def batches():
    for number in itertools.count():
        time.sleep(0.2)
        print(number, flush=True)
        if number == 5:
            os.kill(os.getpid(), signal.SIGTERM)
        yield {"x": np.ones((1, 3))}, {"y": np.ones((1, 1))}

class Slow(AbstractInputGenerator):
    def create_dataset(self, mode, params=None):
        signature = {"x": tf.TensorSpec((1, 3))}, {"y": tf.TensorSpec((1, 1))}
        return tf.data.Dataset.from_generator(batches, output_signature=signature)

train(sys.argv[1], 1000, loop=True, input_generator_train=Slow())
"""


def test_a_signal_does_not_wait_for_a_slow_input_to_fill_a_block(tmp_path):
    result = support.python("-c", SLOW_INPUT, tmp_path)
    assert result.returncode == 143, result.stderr
    assert int(result.stdout.split()[-1]) < 99
