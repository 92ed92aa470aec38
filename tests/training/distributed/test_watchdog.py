"""A real session that waits for ever, as a task does for a peer that has gone."""

import pytest

from tests import support

STUCK = """
import atexit, os, signal, sys, threading
from t2r.checkpoints import save_variables
from t2r.compat import tf, tf1
from t2r.compat.estimator import RunConfig
from t2r.training.distributed import watchdog
from t2r.training.run import Run

folder, ending = sys.argv[1:]
watchdog.SECONDS_TO_CANCEL = 0.3
if ending in ('last step', 'signal'):
    watchdog.SECONDS_TO_GIVE_UP = 0.3
run = Run(None, RunConfig(folder), max_steps=5)
atexit.register(print, "Python shut down")

def train():
    if ending == "signal":
        os.kill(os.getpid(), signal.SIGTERM)
    else:
        save_variables(f"{folder}/model.ckpt-5", {"w": tf.Variable(1.0)})
    if ending != "clean":
        with tf.Graph().as_default(), tf1.Session() as session:
            if ending == "cancelled":
                watching.after_create_session(session, None)
            session.run(tf1.FIFOQueue(1, tf.float32).dequeue())

with watchdog.Watchdog(run) as watching, run.interrupts:
    watching.run(train)
    print("wrapped up")
print([thread.name for thread in threading.enumerate() if "t2r-train" in thread.name])
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("ending", "code", "printed"),
    [
        ("clean", 0, ["wrapped up", "[]", "Python shut down"]),
        ("cancelled", 0, ["wrapped up", "[]", "Python shut down"]),
        ("last step", 0, ["wrapped up"]),
        ("signal", 143, ["wrapped up"]),
    ],
)
def test_python_shuts_down_only_once_the_training_thread_has_ended(tmp_path, ending, code, printed):
    result = support.python("-c", STUCK, tmp_path, ending)
    assert (result.returncode, result.stdout.splitlines()) == (code, printed), result.stderr
    assert ("a peer that has gone" in result.stderr) == (len(printed) == 1)
