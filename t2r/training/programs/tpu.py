"""Training on `TPUEstimator`, which brings its own loop."""

from typing import Any

from t2r import files
from t2r.compat import tf
from t2r.compat.tpu import explaining_settings, iterations_variable
from t2r.errors import ConfigError
from t2r.log import logger
from t2r.training.distributed import tpu_input, tpu_system
from t2r.training.fast_loop.loop import StepByStep
from t2r.training.hooks.steps import Steps
from t2r.training.programs.single import Program, summary_of


class TPUProgram(Program):
    def estimator(self) -> Any:
        run = self.run
        if not tpu_system.is_wanted():
            return super().estimator()
        if run.max_steps is None:
            raise ConfigError("A TPU must know where its last loop ends. Set max_train_steps.")
        if run.config.master not in ("", "local") and not files.is_remote(run.model_dir):
            logger.warning(
                "The TPU's host reads checkpoints itself. Unless it has %s too, this run cannot "
                "resume there; use a bucket as --model_dir.",
                run.model_dir,
            )
        tpu_system.initialize(run.config, run.config.master, lambda: run.interrupts.pending)
        return run.estimator(self.model_fn, on_tpu=True, **self.params())

    def train(self, estimator: Any, hooks: list[Any]) -> None:
        last = self.run.max_steps
        with explaining_settings():
            estimator.train(self.input_fn, hooks, steps=last and last - self.found.step)

    def input_fn(self, params: dict[str, Any]) -> Any:
        index, count, batches = tpu_input.share_of_host(params, self.generators[0].batch_size)
        share = {"shard_index": index, "num_shards": count, "start_step": self.found.step * batches}
        dataset = super().input_fn(params | share)
        tpu_input.check_transferable(dataset.element_spec)
        return dataset

    def driver(self, spec: Any, hooks: list[Any], steps: Steps) -> StepByStep:
        kind = TPULoop if tpu_system.is_wanted() else StepByStep
        return kind(spec.train_op, spec.loss, summary_of(spec))


class TPULoop(StepByStep):
    """Cuts `iterations_per_loop` short wherever a summary or a checkpoint is due."""

    def __init__(self, train_op: Any, loss: tf.Tensor, summary: tf.Tensor | None) -> None:
        super().__init__(train_op, loss, summary)
        self._iterations = iterations_variable()

    def plan(self, session: Any, limit: int) -> tuple[int, dict[tf.Tensor, Any]]:
        # The Estimator's hook has just set it, and its infeed reads it after this.
        count = min(int(session.run(self._iterations)), limit)
        self._iterations.load(count, session)
        return count, {}
