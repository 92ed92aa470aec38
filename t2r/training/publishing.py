"""What happens to a checkpoint once it is saved: evaluation, then export."""

import dataclasses
import math
import os
import time
from collections.abc import Sequence
from typing import Any

from t2r.checkpoints import folder, writing
from t2r.checkpoints.folder import Checkpoint
from t2r.checkpoints.reader import DamagedCheckpoint, Reader
from t2r.export import LatestExporter
from t2r.log import logger
from t2r.manifest.metrics import MetricsWriter, read_metrics
from t2r.models.hooks import eval_dir
from t2r.training.evaluation import Evaluation, Interrupted
from t2r.training.run import Run

_POLL_SECONDS = 0.25


class Publisher:
    """The rows in the evaluations' `metrics.csv` mark a checkpoint as done, so they come last."""

    def __init__(
        self,
        run: Run,
        evaluations: Sequence[Evaluation],
        exporters: Sequence[Any],
        throttle_secs: float,
        delay_secs: float,
    ) -> None:
        self._run, self.evaluations, self.exporters = run, evaluations, exporters
        self._throttle_secs = throttle_secs
        self._next_time = time.monotonic() + delay_secs
        self._done: set[Checkpoint] = set()

    def publish(self, checkpoint: Checkpoint, is_final: bool, prefix: str | None = None) -> None:
        """Evaluates and exports, from `prefix` if given. Only the final one cannot be skipped."""
        is_due = self.evaluations and time.monotonic() >= self._next_time
        if self._run.interrupts.pending or not (is_final or is_due):
            return
        try:
            results = [evaluate(prefix or checkpoint.prefix) for evaluate in self.evaluations]
        except Interrupted:
            return
        for evaluation, metrics in zip(self.evaluations, results, strict=True):
            shown = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
            logger.info(
                "step %d, %s: %s", checkpoint.step, os.path.basename(evaluation.folder), shown
            )
        self._export(
            self.exporters,
            checkpoint.step,
            prefix or checkpoint.prefix,
            self._merge(results),
            is_final,
        )
        for evaluation, metrics in zip(self.evaluations, results, strict=True):
            MetricsWriter(evaluation.folder).write(checkpoint.step, metrics)
        self._done.add(checkpoint)
        self._next_time = time.monotonic() + self._throttle_secs

    def catch_up(self, checkpoint: Checkpoint, is_final: bool) -> None:
        """Does what an interruption left undone for a checkpoint, and nothing twice."""
        if checkpoint in self._done:
            return
        metrics = self.with_metrics([checkpoint])[0].metrics
        if self.evaluations and metrics is None:
            self.publish(checkpoint, is_final)
        elif is_final and not self._run.interrupts.pending:
            own = [each for each in self.exporters if isinstance(each, LatestExporter)]
            self._export(own, checkpoint.step, checkpoint.prefix, metrics, is_final)

    def follow(self) -> None:
        """Beside a trainer: publishes each checkpoint as it appears, and ends after the last."""
        logger.info("Evaluating the checkpoints of %s as they appear.", self._run.model_dir)
        while not self._run.interrupts.pending:
            checkpoints = self.with_metrics(folder.run_checkpoints(self._run.model_dir))
            # An older one would put `export/latest` back in time.
            done = [
                each.step for each in checkpoints if each.metrics is not None or each in self._done
            ]
            if done and self._run.is_last(done[-1]):
                return
            waiting = [each for each in checkpoints if each.step > max(done, default=0)]
            if waiting:
                self._publish_held(waiting[-1 if self._throttle_secs else 0])
            if not waiting or not self._done & set(waiting):
                time.sleep(_POLL_SECONDS)

    def with_metrics(self, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
        """Adds their metrics to the checkpoints that have been evaluated."""
        folders = [each.folder for each in self.evaluations] or [
            eval_dir(self._run.model_dir, None)
        ]
        tables = [{row.get("step"): row for row in read_metrics(each)} for each in folders]

        def metrics_of(checkpoint: Checkpoint) -> dict[str, float] | None:
            rows = [dict(table.get(checkpoint.step, {})) for table in tables]
            # After a roll-back, an older row with this step belongs to other weights.
            if any(row.pop("wall_time", -math.inf) < checkpoint.time for row in rows):
                return None
            return self._merge([{k: v for k, v in row.items() if k != "step"} for row in rows])

        return [dataclasses.replace(each, metrics=metrics_of(each)) for each in checkpoints]

    def _publish_held(self, checkpoint: Checkpoint) -> None:
        with writing.held(checkpoint.prefix) as private:
            if private is None:
                logger.warning("%s was pruned before it could be evaluated.", checkpoint.prefix)
                return
            try:
                Reader(private).verify()
            except DamagedCheckpoint as error:
                if self._run.is_last(checkpoint.step):
                    raise DamagedCheckpoint(checkpoint.prefix, error.reason) from error
                logger.warning(
                    "Skipping %s, which is damaged: %s.", checkpoint.prefix, error.reason
                )
                self._done.add(checkpoint)
                return
            self.publish(checkpoint, self._run.is_last(checkpoint.step), private)

    def _merge(self, results: Sequence[dict[str, float]]) -> dict[str, float] | None:
        """Each metric by its name, from the first evaluation that has it; and as NAME/METRIC."""
        if len(results) < 2:
            return results[0] if results else None
        merged: dict[str, float] = {}
        for evaluation, metrics in zip(self.evaluations, results, strict=True):
            merged = metrics | merged
            if evaluation.name:
                merged |= {f"{evaluation.name}/{name}": value for name, value in metrics.items()}
        return merged

    def _export(
        self, exporters: Sequence[Any], step: int, prefix: str, metrics: Any, is_final: bool
    ) -> None:
        result = metrics and {**metrics, "global_step": step}
        for exporter in exporters:
            path = os.path.join(self._run.model_dir, "export", exporter.name)
            exporter.export(self._run.estimator(), path, prefix, result, is_final)
