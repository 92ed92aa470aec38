"""The hooks that write a run's config, summaries and metrics."""

import time
from typing import Any

import gin

from t2r import files
from t2r.compat import tf1
from t2r.config.state import bound_value, module_paths, settings_of
from t2r.manifest.metrics import MetricsWriter
from t2r.manifest.run import RunDirectory, Start
from t2r.models import registered
from t2r.training.hooks.steps import Steps
from t2r.training.run import Run


class StartRecordHook(tf1.train.SessionRunHook):
    """Saves all that is bound, and not only what was used so far, so the model can be rebuilt."""

    def __init__(self, run: Run, steps: Steps, optional_features: list[str]) -> None:
        self._folder, self._steps, self._optional_features = run.model_dir, steps, optional_features

    def after_create_session(self, session: Any, coord: Any) -> None:
        # The operative config leaves out what the caller passed.
        from_gin = any(
            name.endswith(".t2r_model") for name in settings_of(gin.operative_config_str())
        )
        start = Start(
            self._steps.step, time.time(), module_paths(), self._optional_features, from_gin
        )
        files.write_keeping_old(
            RunDirectory(self._folder).config_file(start.step), gin.config_str()
        )
        RunDirectory(self._folder).add_start(start)
        if bound_value(registered.RunConfig, "checkpoint_save_graph_def"):
            tf1.io.write_graph(session.graph, self._folder, "graph.pbtxt")


class SummaryHook(tf1.train.SessionRunHook):
    """At each multiple of `save_summary_steps`, and at the last step, writes events and a row.

    A task that is not running then has its summaries written at its next turn.
    """

    def __init__(self, run: Run, steps: Steps) -> None:
        self._run, self._steps = run, steps
        self._metrics = MetricsWriter(run.model_dir)
        self._waiting: set[str | None] = set()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._events = tf1.summary.FileWriterCache.get(self._run.model_dir)
        # TensorBoard then hides what an earlier start wrote beyond its last checkpoint.
        self._events.add_session_log(
            tf1.SessionLog(status=tf1.SessionLog.START), self._steps.step + 1
        )
        self._since = self._steps.step, time.monotonic()

    def before_run(self, run_context: Any) -> Any:
        period, step = self._run.config.save_summary_steps, self._steps.next_step
        # Against the last one written, since in a cluster another worker may take that very step.
        self._is_due = period and (
            step // period > self._since[0] // period or self._run.is_last(step)
        )
        driver = self._steps.driver
        if self._is_due:
            self._waiting = {driver.task, *driver.tasks}
        is_wanted = driver.task in self._waiting and driver.summary is not None
        self._waiting.discard(driver.task)
        return tf1.train.SessionRunArgs(driver.summary) if is_wanted else None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if not self._is_due and not run_values.results:
            return
        step, summary = self._steps.step, tf1.Summary.FromString(run_values.results or b"")
        progress = self._progress() if self._is_due else {}
        for tag in progress.keys() - {value.tag for value in summary.value}:
            summary.value.add(tag=tag, simple_value=progress[tag])
        self._events.add_summary(summary, step)
        scalars = {v.tag: v.simple_value for v in summary.value if v.HasField("simple_value")}
        self._metrics.write(step, progress | scalars)

    def _progress(self) -> dict[str, float]:
        steps, (step, started) = self._steps, self._since
        self._since = steps.step, time.monotonic()
        rate = (steps.step - step) / (self._since[1] - started)
        of_tasks = {f"{task}/loss": loss for task, loss in steps.task_losses.items()}
        return {"loss": steps.loss, **of_tasks, "global_step/sec": rate}

    def end(self, session: Any) -> None:
        self._events.flush()
