"""`t2r run`, against what plain `python` does. Each test starts a process."""

import os
import pathlib
import signal
import subprocess
import sys

import pytest

import t2r

ROOT = str(pathlib.Path(t2r.__file__).parents[1])
RUN = ("-m", "t2r", "run")


def python(folder, *words):
    paths = os.pathsep.join([ROOT, str(folder / "site")])
    done = subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout, done.stderr


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


REPORT = """
import pickle, sys, warnings
class Own: pass
print(__name__, sys.argv, sys.path, pickle.loads(pickle.dumps(Own)), "tensorflow" in sys.modules)
warnings.warn("this is deprecated")
"""


@pytest.mark.parametrize(
    ("program", "ending", "code"),
    [
        (["app/main.py"], "sys.exit(3)", 3),
        (["-m", "app.main"], "import absent_module", 1),
        (["app/main.py"], "import os; os.kill(os.getpid(), 15)", -signal.SIGTERM),
    ],
)
def test_a_program_cannot_tell_it_from_python(tmp_path, program, ending, code):
    write(tmp_path, {"app/main.py": REPORT + ending})
    words = [*program, "--help", "--verbose", "--", "-m", "--tf1"]
    expected = python(tmp_path, *words)
    assert expected[0] == code
    assert python(tmp_path, *RUN, "--tf1", *words) == expected


def test_the_installation_s_own_sitecustomize_still_runs(tmp_path):
    write(
        tmp_path, {"site/sitecustomize.py": "MARK = 7", "a.py": "import sitecustomize as s\ns.MARK"}
    )
    assert python(tmp_path, *RUN, "a.py") == (0, "", "")


def test_a_child_process_has_gin_s_old_keywords_too(tmp_path):
    child = (
        "import gin\n"
        "gin.configurable(blacklist=['a'])(type('Arm', (), {'__init__': lambda self, a: None}))\n"
        "gin.bind_parameter('Arm.a', 1)"
    )
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])"
    write(tmp_path, {"child.py": child, "a.py": parent})
    assert "denylisted" in python(tmp_path, *RUN, "a.py")[2]


def test_gin_includes_a_file_from_a_plain_folder_on_the_path(tmp_path):
    program = "import gin; gin.parse_config_file('lab/configs/a.gin'); print(gin.config_str())"
    write(tmp_path, {"site/lab/configs/a.gin": "N = 7", "a.py": program})
    assert "N = 7" in python(tmp_path, *RUN, "a.py")[1]


@pytest.mark.long
@pytest.mark.parametrize("first", ["tf_slim", "tensorflow_estimator", "tf_keras"])
def test_enable_serves_version_2_code_whatever_is_imported_first(tmp_path, first):
    program = (
        f"import t2r.legacy; t2r.legacy.enable(); import {first}, tensorflow as tf\n"
        "from tensorflow.compat.v1.estimator import Estimator\n"
        "assert Estimator is tf.compat.v1.estimator.Estimator and tf.executing_eagerly()\n"
        "assert tf.estimator.ModeKeys.EVAL == 'eval' and tf.contrib.layers.conv2d"
    )
    code, _, errors = python(tmp_path, "-c", program)
    assert code == 0, errors


OLD_PROGRAM = """
import tensorflow as tf
import gin.tf.external_configurables
import library
import tensorflow.contrib.slim as slim
from tensor2robot.proto import t2r_pb2
from tensorflow.python.estimator.model_fn import EstimatorSpec
from tensorflow.train import GradientDescentOptimizer

import t2r.models

assert library.tf.Variable is tf.compat.v2.Variable and not hasattr(library.tf, "placeholder")
assert EstimatorSpec is tf.estimator.EstimatorSpec and not tf.executing_eagerly()
gin.parse_config("optimizer = @tf.train.RMSPropOptimizer")
gin.external_configurable(tf.train.Saver, name="tf.train.Saver", allowlist=["var_list"])
gin.bind_parameter("tf.train.Saver.max_to_keep", 2)
assets = t2r_pb2.T2RAssets(global_step=3)
assets.feature_spec.key_value["x"].shape.append(2)
assert assets.SerializeToString().hex() == "0a090a070a0178120208021803"

def model_fn(features, labels, mode, params):
    guess = slim.fully_connected(
        features, 1, None, weights_initializer=tf.zeros_initializer(), biases_initializer=None
    )
    loss = tf.losses.mean_squared_error(labels, guess)
    step = GradientDescentOptimizer(params.rate).minimize(loss, tf.train.get_global_step())
    return EstimatorSpec(mode, loss=loss, train_op=step)

class Listener(tf.train.CheckpointSaverListener):
    def after_save(self, session, step):
        return "a/path"

def main(_):
    params = tf.contrib.training.HParams(rate=1.0).parse(tf.flags.FLAGS.hparams)
    estimator = tf.estimator.Estimator(model_fn, "run", params=params)
    hook = tf.contrib.tpu.AsyncCheckpointSaverHook("run", save_steps=1, listeners=[Listener()])
    estimator.train(lambda: (tf.ones([1, 1]), tf.ones([1, 1])), [hook], steps=3)
    print(estimator.get_variable_value("fully_connected/weights").item())

tf.flags.DEFINE_string("hparams", "", "")
tf.app.run()
"""


@pytest.mark.long
def test_a_version_1_program_trains_and_its_libraries_keep_version_2(tmp_path):
    write(
        tmp_path,
        {
            "old.py": OLD_PROGRAM,
            "tensor2robot/proto/t2r.proto": "",
            "site/library.py": "import tensorflow as tf",
            "site/library-1.dist-info/RECORD": "library.py,,\n",
        },
    )
    code, output, errors = python(tmp_path, *RUN, "--tf1", "old.py", "--hparams=rate=0.25")
    assert code == 0, errors
    assert float(output) == 0.875  # Each step halves the distance to 1.
