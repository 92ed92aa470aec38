"""What an attempt trains, and how: its Estimator, its input, and the driver of its steps."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from t2r.checkpoints.recovery import Survey
from t2r.compat import TRAIN, tf, tf1
from t2r.compat.estimator import without_autograph
from t2r.data import AbstractInputGenerator
from t2r.log import logger
from t2r.numerics.seeds import seed_or_random
from t2r.training.distributed import cluster, mirrored
from t2r.training.fast_loop.loop import InGraphLoop, StepByStep
from t2r.training.fast_loop.speed import TrainingSpeed, with_threading
from t2r.training.fast_loop.step_graph import CannotLoop
from t2r.training.hooks.steps import Steps
from t2r.training.run import Run


@dataclasses.dataclass
class Program:
    """One model on CPUs or GPUs: in one process, mirrored, or as a task of a cluster."""

    run: Run
    generators: Sequence[AbstractInputGenerator]
    speed: TrainingSpeed
    found: Survey

    def __post_init__(self) -> None:
        self.seed = seed_or_random(self.run.config.tf_random_seed)
        self.optional_features: list[str] = []  # Filled in when the input is built.
        self._causes_told: set[str] = set()

    def estimator(self) -> Any:
        run = self.run
        if run.in_cluster:
            session_config = cluster.session_config(run)
        else:
            session_config = with_threading(self.speed, run.config.session_config)
        if strategy := run.config.train_distribute:
            session_config = mirrored.with_cpu_devices(session_config, strategy)
        made = run.estimator(self.model_fn, session_config, **self.params())
        return without_autograph(made) if strategy else made

    def train(self, estimator: Any, hooks: list[Any]) -> None:
        estimator.train(self.input_fn, hooks)

    def params(self) -> dict[str, Any]:
        run, config = self.run, self.run.config
        workers = config.num_worker_replicas if run.in_cluster else 1
        replicas = config.train_distribute.num_replicas_in_sync if config.train_distribute else 1
        # The batches that this task has used: one for every step, or for its share of the steps.
        shared = 1 if run.model.use_sync_replicas_optimizer else workers
        return {
            "batch_size": self.generators[0].batch_size,
            "seed": self.seed,
            "start_step": self.found.step * replicas // shared,
            "shard_index": config.global_id_in_cluster if run.in_cluster else 0,
            "num_shards": workers,
        }

    def input_fn(self, params: dict[str, Any]) -> Any:
        self._dataset = training_dataset(self.generators[0], self.run.model, params)
        self.optional_features[:] = self.generators[0].optional_features_read
        return self._dataset.prefetch(2)

    def model_fn(self, features: Any, labels: Any, mode: str, config: Any, params: Any) -> Any:
        self._inputs = tf.nest.flatten((features, labels))
        return self.run.model.model_fn(features, labels, mode, config, params)

    def driver(self, spec: Any, hooks: list[Any], steps: Steps) -> StepByStep:
        step = StepByStep(spec.train_op, spec.loss, summary_of(spec))
        return self.fastest(
            step,
            hooks,
            lambda: InGraphLoop(step, self._dataset, self._inputs, self.speed, self.run.interrupts),
        )

    def fastest(
        self, step: StepByStep, hooks: list[Any], make_loop: Callable[[], StepByStep]
    ) -> StepByStep:
        if not self.speed.in_graph_loop:
            return step
        try:
            if self.run.in_cluster:
                raise CannotLoop("the step spans several processes")
            if self.run.config.train_distribute:
                raise CannotLoop("the step spans several replicas")
            if hook := next(filter(_runs_at_each_step, hooks), None):
                raise CannotLoop(f"the hook {type(hook).__name__} runs at every step")
            return make_loop()
        except (CannotLoop, TypeError, ValueError) as reason:  # The last two are from tracing it.
            if (cause := str(reason).partition("\n")[0]) not in self._causes_told:
                logger.info("Training step by step, not in the in-graph loop: %s.", cause)
                self._causes_told.add(cause)
            return step


def training_dataset(generator: AbstractInputGenerator, model: Any, params: Any) -> tf.data.Dataset:
    generator.set_specification_from_model(model, TRAIN)
    # Threads of its own, so that the input keeps its parallelism when the session has none.
    options = tf.data.Options()
    options.threading.private_threadpool_size = 0
    return generator.create_dataset_input_fn(TRAIN)(params).with_options(options)


def summary_of(spec: Any) -> tf.Tensor | None:
    own = spec.scaffold.summary_op
    return tf1.summary.merge_all() if own is None else own


def _runs_at_each_step(hook: Any) -> bool:
    base = tf1.train.SessionRunHook
    return isinstance(hook, base) and any(
        getattr(type(hook), method) is not getattr(base, method)
        for method in ("before_run", "after_run")
    )
