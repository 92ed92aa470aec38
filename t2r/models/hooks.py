"""The hooks that `model_fn` attaches to its specs."""

import dataclasses

from t2r import files
from t2r.checkpoints import warm_start
from t2r.compat import EVAL, TRAIN, tf1
from t2r.compat.estimator import Params, RunConfig
from t2r.compat.types import Coordinator, Hook, RunArgs, RunContext, Runnable, Session
from t2r.config import GinConfigSaverHook
from t2r.log import logger
from t2r.manifest.run import RunDirectory
from t2r.manifest.versioned import write_versioned
from t2r.models.interface import ModelInterface


def output_dir(mode: str, config: RunConfig | None, params: Params) -> str | None:
    """Where this process writes in `mode`; None if that is another process's job."""
    if config is None or not config.model_dir:
        return None
    if not config.is_chief and not (mode == EVAL and config.task_type == "evaluator"):
        return None
    if mode == EVAL:
        return RunDirectory(config.model_dir).eval_dir(params.get("eval_name"))
    return config.model_dir


def recording_hooks(model: ModelInterface, mode: str, folder: str | None) -> list[Hook]:
    """Saves the config and the warm start's report, and runs TensorFlow 2 summary writers."""
    hooks: list[Hook] = [GinConfigSaverHook(folder)] if folder else []
    if folder and mode == TRAIN:
        hooks.append(_WarmStartReportHook(folder))
    if (init_ops := getattr(model, "writer_init_ops", {}).get(mode)) is not None:
        hooks.append(_RunAtStart(init_ops))
        if summary_ops := tf1.summary.all_v2_summary_ops():
            hooks.append(SummaryWriterHook(summary_ops))
    return hooks


class _RunAtStart(Hook):
    def __init__(self, ops: Runnable | list[Runnable]) -> None:
        self._ops = ops

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        session.run(self._ops)


class SummaryWriterHook(Hook):
    """A TensorFlow 2 summary op decides for itself when to record, so it runs at every step."""

    def __init__(self, ops: list[Runnable]) -> None:
        self._ops = ops

    def before_run(self, run_context: RunContext) -> RunArgs:
        return tf1.train.SessionRunArgs(self._ops)


class _WarmStartReportHook(Hook):
    """Logs and saves the list of what the warm start loaded, once the session has loaded it."""

    def __init__(self, model_dir: str) -> None:
        self._directory = RunDirectory(model_dir)

    def begin(self) -> None:
        self._report = warm_start.report()

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        if self._report:
            logger.info("%s", self._report.text(whole=False))
            files.write_atomically(
                self._directory.warm_start_text, self._report.text(whole=True) + "\n"
            )
            write_versioned(self._directory.warm_start_json, 1, dataclasses.asdict(self._report))
