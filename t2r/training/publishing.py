"""What happens to a checkpoint once it is saved: evaluation, then export."""

import dataclasses
import os
import time
from collections.abc import Sequence
from typing import Any

from t2r import files
from t2r.checkpoints import folder, writing
from t2r.checkpoints.folder import Checkpoint
from t2r.checkpoints.reader import DamagedCheckpoint, Reader, fingerprint
from t2r.export import LatestExporter
from t2r.log import logger
from t2r.manifest.metrics import MetricsWriter, read_metrics
from t2r.manifest.run import read_starts
from t2r.models.hooks import eval_dir
from t2r.training.evaluation import Evaluation, Interrupted
from t2r.training.run import Run

_POLL_SECONDS = 0.25
_ID = "checkpoint_id"

Metrics = dict[str, float]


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
        number = _id_of(prefix or checkpoint.prefix)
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
            checkpoint.step,
            prefix or checkpoint.prefix,
            self._merge(results),
            is_final,
        )
        for evaluation, metrics in zip(self.evaluations, results, strict=True):
            MetricsWriter(evaluation.folder).write(checkpoint.step, metrics | {_ID: number})
        self._done.add(checkpoint)
        self._next_time = time.monotonic() + self._throttle_secs

    def catch_up(self, checkpoint: Checkpoint, is_final: bool) -> None:
        """Does what an interruption left undone for a checkpoint, and nothing twice."""
        (rows,) = self._rows([checkpoint])
        if self.evaluations and None in rows:
            self.publish(checkpoint, is_final)
        elif is_final and not self._run.interrupts.pending:
            self._export(checkpoint.step, checkpoint.prefix, self._merge(rows), is_final)

    def follow(self) -> None:
        """Beside a trainer: publishes each checkpoint as it appears, and ends after the last."""
        logger.info("Evaluating the checkpoints of %s as they appear.", self._run.model_dir)
        while not self._run.interrupts.pending:
            checkpoints = folder.run_checkpoints(self._run.model_dir)
            done = [
                each.step
                for each, rows in zip(checkpoints, self._rows(checkpoints), strict=True)
                if None not in rows or each in self._done
            ]
            if done and self._run.is_last(done[-1]):
                return
            # A folder of policy checkpoints is no run of its own, and its step 0 is a baseline.
            start = 0 if read_starts(self._run.model_dir) else -1
            # An older one would put `export/latest` back in time.
            waiting = [each for each in checkpoints if each.step > max(done, default=start)]
            if waiting:
                self._publish_held(waiting[-1 if self._throttle_secs else 0])
            if not waiting or not self._done & set(waiting):
                time.sleep(_POLL_SECONDS)

    def with_metrics(self, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
        """Adds their metrics to the checkpoints that have been evaluated."""
        pairs = zip(checkpoints, self._rows(checkpoints), strict=True)
        return [dataclasses.replace(each, metrics=self._merge(rows)) for each, rows in pairs]

    def _rows(self, checkpoints: Sequence[Checkpoint]) -> list[list[Metrics | None]]:
        """For each checkpoint, what each evaluation recorded for it."""
        # A trainer without evaluation reads what a separate evaluator writes.
        folders = [each.folder for each in self.evaluations] or [
            eval_dir(self._run.model_dir, None)
        ]
        tables = [
            {
                int(row[_ID]): {k: v for k, v in row.items() if k not in (_ID, "step", "wall_time")}
                for row in read_metrics(path)
                if _ID in row
            }
            for path in folders
        ]
        ids = [_id_of(each.prefix) for each in checkpoints]
        return [[table.get(number) for table in tables] for number in ids]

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

    def _merge(self, results: Sequence[Metrics | None]) -> Metrics | None:
        """Each metric as NAME/METRIC, and by its own name from the first evaluation that has it.

        With several tasks, the latter is the mean over the tasks that have it.
        """
        if len(results) < 2:
            return results[0] if results else None
        named: Metrics = {}
        by_task: dict[str, dict[str | None, float]] = {}
        for evaluation, metrics in zip(self.evaluations, results, strict=True):
            task = evaluation.task.name if evaluation.task else None
            for name, value in (metrics or {}).items():
                by_task.setdefault(name, {}).setdefault(task, value)
                named |= {f"{evaluation.name}/{name}": value} if evaluation.name else {}
        means = {name: sum(each.values()) / len(each) for name, each in by_task.items()}
        return means | named or None

    def _export(self, step: int, prefix: str, metrics: Metrics | None, is_final: bool) -> None:
        result = metrics and {**metrics, "global_step": step}
        root, stamp = os.path.join(self._run.model_dir, "export"), str(_id_of(prefix)).encode()
        for exporter in self.exporters:
            # t2r's own exporters know what they have done. For others, a mark says so.
            mark = os.path.join(root, f".{exporter.name}.final")
            needs_mark = is_final and not isinstance(exporter, LatestExporter)
            if needs_mark and files.exists(mark) and files.read_bytes(mark) == stamp:
                continue
            path = os.path.join(root, exporter.name)
            exporter.export(self._run.estimator(), path, prefix, result, is_final)
            if needs_mark:
                files.write_atomically(mark, stamp)


def _id_of(prefix: str) -> int:
    """A number that a CSV holds exactly. After a roll-back, one step has had two weights."""
    try:
        return int(fingerprint(prefix)[:12], 16)
    except (OSError, IndexError):  # Pruned just now.
        return -1
