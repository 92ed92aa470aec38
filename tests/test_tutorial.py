import csv
import json
import re
import signal

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from t2r.serving import ExportedSavedModelPredictor
from tests.pages import Page
from tests.support import assert_same_bits, saved_steps, values, wait_for

pytestmark = pytest.mark.slow


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.long
def test_the_tutorial_does_what_it_says(tmp_path):
    pytest.importorskip("ai_edge_litert")
    page = Page("docs/tutorial.md", tmp_path)
    run, slow = tmp_path / "runs/reach", tmp_path / "runs/slow"

    page.run_python("python record.py")
    assert re.search(r"100 episodes.*3,?000 steps", page.run("t2r data show"))
    page.run("t2r check")
    assert not run.parent.exists()

    training = page.start("t2r train")
    wait_for(lambda: (run / "eval/metrics.csv").exists() or training.poll() is not None)
    training.send_signal(signal.SIGINT)
    page.finish(training, code=130)
    stop = saved_steps(run)[-1]
    assert 10_000 <= stop < 200_000
    assert stop >= int(rows(run / "metrics.csv")[-1]["step"])

    last = stop + 1000
    shorter = f"--gin_bindings=train_eval_model.max_train_steps = {last}"
    assert f"Resuming from {run}/model.ckpt-{stop}" in page.run("t2r train", shorter)
    assert saved_steps(run)[-1] == last
    undisturbed = "--model_dir=whole", "--gin_bindings=train_eval_model.input_generator_eval = None"
    page.finish(page.start_t2r("train", "--gin_configs=reach.gin", shorter, *undisturbed))
    assert_same_bits(run, tmp_path / "whole")

    *_, final = rows(run / "metrics.csv")
    assert int(final["step"]) == last and 0 < float(final["largest_error"]) < 1
    assert float(rows(run / "eval/metrics.csv")[-1]["loss"]) < 0.01
    assert EventAccumulator(str(run)).Reload().Scalars("largest_error")[-1].step == last
    assert all("Reach.width = 64" in (run / f"config-{n}.gin").read_text() for n in (0, stop))
    assert list(run.glob("export/best/*/saved_model.pb"))
    page.run("t2r report")
    assert "largest_error" in (tmp_path / "report.html").read_text()

    loaded = page.run_python("python load.py").stdout
    assert loaded == f"width 64, step {last}, action [ 1. -1.]\n"

    page.run("t2r train")
    source, start = values(run), values(slow / "model.ckpt-0")
    np.testing.assert_array_equal(start["hidden/weights"], source["hidden/weights"])
    assert source["hidden/weights/Adam"].any() and not start["hidden/weights/Adam"].any()
    assert json.loads((slow / "warm_start.json").read_text())["fresh"] == []
    with ExportedSavedModelPredictor(slow / "export/latest") as predictor:
        predictor.restore()
        action = predictor.predict({"observation/state": [[0.0, 0.0, 0.8, -0.8]]})["action"]
    np.testing.assert_allclose(action, [[0.5, -0.5]], atol=0.15)
    page.run("t2r report")
    assert "slow_demos" in (tmp_path / "both.html").read_text()

    page.run("t2r export")
    (tmp_path / "model.py").unlink()
    imported = page.run_python("python drive.py", "-X", "importtime").stderr
    assert "ai_edge_litert" in imported and not re.search(r"\| +tensorflow$", imported, re.M)
    page.assert_followed_to_the_end()
