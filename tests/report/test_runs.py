"""Reports on what real training wrote."""

import functools
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from t2r import files
from t2r.checkpoints import default_init_from_checkpoint_fn
from t2r.compat import tf1
from t2r.compat.estimator import estimator
from t2r.report import saved, write_report
from tests.report.pages import Chart, parse, report, rows, texts
from tests.support import ROOT, Linear, no_exports, snapshot, train

RUN_V1 = ROOT / "tests/fixtures/run_v1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RUN_V1, tmp_path / "run")


def test_the_best_export_and_its_checkpoint_are_marked_and_the_run_is_untouched(run):
    before = snapshot(run)
    page = report(run)
    assert [row[:3] for row in rows(page, ".checkpoints")] == [
        ["model.ckpt-4 best", "4", "1.002"],
        ["model.ckpt-0", "0", ""],
    ]
    assert [row[:3] for row in rows(page, ".exports")] == [
        ["export/best/1798182203 best", "4", "1.002"],
        ["export/latest/1798182203", "4", "1.002"],
    ]
    assert rows(page, "#summary") == [["run", "4", "1.002", "1.283", "0", "step 4 loss 1.002"]]
    assert snapshot(run) == before


def test_other_weights_at_the_best_step_are_not_the_best(run):
    shutil.copy(run / "model.ckpt-0.index", run / "model.ckpt-4.index")
    (run / "metrics.csv").unlink()
    page = report(run)
    assert not page.select(".checkpoints .best")
    assert "The checkpoint behind the best export is no longer kept." in texts(page, "p")


def test_a_long_list_of_policy_checkpoints_keeps_the_newest_and_the_best(run, monkeypatch):
    monkeypatch.setattr(saved, "_MOST_ROWS", 2)
    (run / "policy").mkdir()
    for step in range(3, 9):
        shutil.copy(run / "model.ckpt-4.index", run / "policy" / f"model.ckpt-{step}.index")
    (run / "metrics.csv").unlink()
    page = report(run)
    assert [row[0] for row in rows(page, ".checkpoints")][2:] == [
        "policy/model.ckpt-8",
        "policy/model.ckpt-7",
        "policy/model.ckpt-4 best",
    ]
    assert texts(page, "#notes li")[0].startswith("Of the 6 checkpoints")


def test_what_is_pruned_while_it_is_being_read_is_simply_gone(run, monkeypatch):
    size = files.size

    def prune_then_measure(path):
        if "export/latest" in path:
            shutil.rmtree(run / "export/latest/1798182203", ignore_errors=True)
        if "model.ckpt-4" in path:
            for each in run.glob("model.ckpt-*"):
                each.unlink()
        return size(path)

    monkeypatch.setattr(files, "size", prune_then_measure)
    page = report(run)
    assert [row[0] for row in rows(page, ".exports")] == ["export/best/1798182203 best"]
    assert not page.select(".checkpoints, #notes")


def test_a_run_on_a_bucket(tmp_path):
    bucket = f"ram://{tmp_path.name}/run"
    for path in filter(lambda each: each.is_file(), RUN_V1.rglob("*")):
        target = f"{bucket}/{path.relative_to(RUN_V1)}"
        files.make_dirs(target.rpartition("/")[0])
        with files.open_binary(target, "wb") as file:
            file.write(path.read_bytes())
    page = parse(write_report(bucket, tmp_path / "report.html").path)
    assert Chart(page, "loss").legend == ["train 1.283", "eval 1.002"]
    assert texts(page, ".best code") == ["model.ckpt-4", "export/best/1798182203"]


def test_a_warm_start_and_a_roll_back_in_real_training(tmp_path):
    warm_start = functools.partial(
        default_init_from_checkpoint_fn,
        RUN_V1,
        allow_partial_restore=True,
        rename={"heads/y/biases": "linear/b"},
    )
    run, model = tmp_path / "run", Linear(init_from_checkpoint_fn=warm_start)
    train(run, 4, model, every=2, create_exporters_fn=no_exports)
    for path in run.glob("model.ckpt-4.*"):
        path.unlink()
    train(run, 3, model, create_exporters_fn=no_exports)
    page = report(run)
    assert texts(page, ".warm-start p") == [f"From {RUN_V1}/model.ckpt-4"]
    assert texts(page, ".loaded li") == ["linear/b from heads/y/biases"]
    assert texts(page, ".fresh li") == ["linear/w"]
    assert "mlp/hidden_0/weights" in texts(page, ".unused li")
    chart = Chart(page, "loss")
    assert (chart.restarts(), chart.marks("undone-0"), chart.marks("line-0")) == ([2], [4], [3])


def test_a_plain_estimators_curves_and_restarts_come_from_its_events(tmp_path):
    def model_fn(features, mode):
        weight = tf1.get_variable("weight", initializer=8.0)
        optimizer = tf1.train.GradientDescentOptimizer(1.0)
        loss = weight + 0.0
        with tf1.control_dependencies([loss]):
            train_op = optimizer.minimize(loss, tf1.train.get_global_step())
        return estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    config = estimator.RunConfig(save_summary_steps=1, log_step_count_steps=None)
    plain = estimator.Estimator(model_fn, str(tmp_path / "plain"), config)
    for steps in (3, 5):
        plain.train(lambda: tf1.constant(0), max_steps=steps)
    plain.evaluate(lambda: tf1.constant(0), steps=1)
    page = report(tmp_path / "plain")
    chart = Chart(page, "loss")
    assert_allclose(chart.points("line-0"), np.c_[1:6, 8:3:-1], rtol=1e-3)
    assert (chart.restarts(), chart.legend) == ([3], ["train 4", "eval 3"])
    assert rows(page, ".checkpoints")[0][:3] == ["model.ckpt-5", "5", "3"]
    assert "its curves are from its events" in texts(page, "#notes li")[0]
    (events,) = (tmp_path / "plain/eval").glob("*.tfevents.*")
    events.write_bytes(events.read_bytes() + b"\xff" * 20)
    page = report(tmp_path / "plain")
    assert Chart(page, "loss").legend == ["train 4", "eval 3"]
    assert any(note.startswith(f"{events} is damaged") for note in texts(page, "#notes li"))


def test_a_folder_of_checkpoints_alone_lists_them_and_says_why_it_has_no_curves(tmp_path):
    (tmp_path / "old").mkdir()
    for path in RUN_V1.glob("model.ckpt-4.*"):
        shutil.copy(path, tmp_path / "old")
    page = report(tmp_path / "old")
    assert [row[:2] for row in rows(page, ".checkpoints")] == [["model.ckpt-4", "4"]]
    assert "has no scalars in a metrics.csv or in events" in texts(page, "#notes li")[0]
