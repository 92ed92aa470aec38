"""Runs a cluster on loopback. test_cluster.py starts this in a private network namespace."""

import fcntl
import json
import os
import pathlib
import re
import socket
import struct
import subprocess
import sys
import time

CLUSTER = {"chief": ["localhost:2221"], "worker": ["localhost:2222"], "ps": ["localhost:2223"]}
STEPS = 200
SIOCSIFFLAGS, UP = 0x8914, 1

# A task notes the rows that it trains on, and holds still at step 50 until a file lets it go.
TASK = """
import json, os, pathlib, sys, time
from tests.support import *
from t2r.cli import main

root, kind = pathlib.Path(sys.argv[1]), json.loads(os.environ["TF_CONFIG"])["task"]["type"]

class Watch(tf1.train.SessionRunHook):
    def before_run(self, context):
        return tf1.train.SessionRunArgs([tf1.get_collection("x")[0], tf1.train.get_global_step()])

    def after_run(self, context, values):
        x, step = values.results
        with open(root / f"{kind}.rows", "a") as file:
            print(*x[:, 0], file=file)
        time.sleep(0.01)
        if step >= 50:
            (root / f"{kind}.waiting").touch()
            wait_for((root / "go").exists)

@gin.configurable
class Watched(Linear):
    def inference_network_fn(self, features, *rest):
        tf1.add_to_collection("x", features.x)
        return super().inference_network_fn(features, *rest)

gin.external_configurable(lambda: Hooks(Watch()), "watch")
sys.exit(main(["train", "--model_dir", str(root / "run"), "--gin_bindings", sys.argv[2]]))
"""


class Cluster:
    def __init__(self, root, synchronous):
        self.root, self.processes = root, {}
        self.bindings = f"""
train_eval_model.t2r_model = @Watched()
Watched.use_sync_replicas_optimizer = {synchronous}
train_eval_model.input_generator_train = @DefaultRecordInputGenerator()
train_eval_model.input_generator_eval = @DefaultRecordInputGenerator()
DefaultRecordInputGenerator.file_patterns = '{root}/data'
DefaultRecordInputGenerator.batch_size = 4
train_eval_model.train_hook_builders = [@watch()]
train_eval_model.max_train_steps = {STEPS}
tf.estimator.RunConfig.save_checkpoints_steps = 40
"""

    def start(self, kind):
        config = json.dumps({"cluster": CLUSTER, "task": {"type": kind, "index": 0}})
        with open(self.root / f"{kind}.log", "a") as log:
            command = [sys.executable, "-c", TASK, self.root, self.bindings]
            environment = os.environ | {"TF_CONFIG": config}
            self.processes[kind] = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log
            )

    def wait_until_held(self, *kinds):
        deadline = time.monotonic() + 120
        while not all((self.root / f"{kind}.waiting").exists() for kind in kinds):
            assert time.monotonic() < deadline, "the tasks never reached step 50"
            assert all(process.poll() is None for process in self.processes.values())
            time.sleep(0.1)

    def restart(self, kind):
        self.processes[kind].kill()
        self.processes[kind].wait()
        (self.root / f"{kind}.waiting").unlink(missing_ok=True)
        self.start(kind)

    def finish(self):
        (self.root / "go").touch()
        codes = {kind: process.wait(100) for kind, process in self.processes.items()}
        assert set(codes.values()) == {0}, codes

    def steps_of(self, kind):
        return int(
            re.findall(r"worker ran (\d+) steps", (self.root / f"{kind}.log").read_text())[-1]
        )


def run(cluster, scenario):
    root = cluster.root
    for kind in ("ps", "chief", "worker", *["evaluator"] * (scenario == "asynchronous")):
        cluster.start(kind)
    # A synchronous task cannot get past one that holds still.
    cluster.wait_until_held("chief") if scenario == "synchronous" else cluster.wait_until_held(
        "chief", "worker"
    )
    if scenario == "restarts":
        for kind in ("worker", "chief"):
            cluster.restart(kind)
        (root / "go").touch()
        cluster.wait_until_held("chief")
        cluster.restart("ps")
    cluster.finish()
    chief, worker = (
        set((root / f"{kind}.rows").read_text().split()) for kind in ("chief", "worker")
    )
    assert len(chief) == len(worker) == 20 and not chief & worker
    total = cluster.steps_of("chief") + cluster.steps_of("worker")
    assert list((root / "run/export/latest").iterdir())
    if scenario == "synchronous":
        assert total > 1.5 * STEPS
    if scenario == "asynchronous":
        assert STEPS <= total <= STEPS + 4
        assert (
            int((root / "run/eval/metrics.csv").read_text().splitlines()[-1].split(",")[0]) >= STEPS
        )
        assert len(json.loads((root / "run/run.json").read_text())["starts"]) == 1
        cluster.start("worker")
        cluster.finish()
        assert cluster.steps_of("worker") == 0


def main(scenario, root):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", UP))
    from tests.support import linear_records

    linear_records(root / "data", 40)
    cluster = Cluster(root, scenario == "synchronous")
    try:
        run(cluster, scenario)
    finally:
        for process in cluster.processes.values():
            process.kill()


if __name__ == "__main__":
    main(sys.argv[1], pathlib.Path(sys.argv[2]))
