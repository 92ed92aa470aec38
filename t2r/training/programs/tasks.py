"""Training a `MultiTaskModel`: each session call runs one task, and reads only its input."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from t2r.checkpoints.reader import Reader
from t2r.compat import tf, tf1
from t2r.models import MultiTaskModel
from t2r.models.multi_task.graphs import TASK_STEP, build_training
from t2r.models.multi_task.schedulers import turns
from t2r.numerics.seeds import derive_seed
from t2r.training.fast_loop.loop import InGraphLoop, StepByStep
from t2r.training.fast_loop.step_graph import CannotLoop
from t2r.training.hooks.steps import Steps
from t2r.training.programs.single import Program, training_dataset


class TaskProgram(Program):
    @property
    def _model(self) -> MultiTaskModel:
        assert isinstance(self.run.model, MultiTaskModel)
        return self.run.model

    def params(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def input_fn(self, params: dict[str, Any]) -> Any:
        reader = Reader(self.found.newest.prefix) if self.found.newest else None
        self._datasets, self._iterators, features, labels = {}, {}, {}, {}
        pairs = zip(self._model.task_models.items(), self.generators, strict=True)
        for (name, model), generator in sorted(pairs, key=lambda pair: pair[0][0]):
            count = f"{name}/{TASK_STEP}"  # If it is missing, restoring explains the misfit.
            own = {
                "batch_size": generator.batch_size,
                "seed": derive_seed(self.seed, name),
                "start_step": int(reader.read(count)) if reader and count in reader.entries else 0,
            }
            with model.gin_scope():
                dataset = self._datasets[name] = training_dataset(generator, model, params | own)
            self.optional_features += [f"{name}/{key}" for key in generator.optional_features_read]
            self._iterators[name] = tf1.data.make_initializable_iterator(dataset.prefetch(2))
            features[name], labels[name] = self._iterators[name].get_next()
        return features, labels

    def model_fn(self, features: Any, labels: Any, mode: str, config: Any, params: Any) -> Any:
        self._batches = {name: tf.nest.flatten((features[name], labels[name])) for name in features}
        spec, self._steps = build_training(self._model, features, labels, config, params)
        return spec

    def driver(self, spec: Any, hooks: list[Any], steps: Steps) -> StepByStep:
        model = self._model
        lengths = {name: task.steps_per_turn for name, task in model.tasks.items()}
        drivers = {name: self._task_driver(name, length, hooks) for name, length in lengths.items()}
        initializers = [
            self._iterators[name].initializer
            for name, driver in drivers.items()
            if not isinstance(driver, InGraphLoop)
        ]
        return _Turns(
            spec,
            drivers,
            initializers,
            steps,
            lambda step: turns(model.scheduler, lengths, self.seed, step),
        )

    def _task_driver(self, name: str, length: int, hooks: list[Any]) -> StepByStep:
        built = self._steps[name]
        step = StepByStep(built.train_op, built.loss, built.summary)
        speed = dataclasses.replace(
            self.speed, steps_per_call=min(self.speed.steps_per_call, length)
        )

        def make_loop() -> StepByStep:
            if length == 1:
                raise CannotLoop("a task has steps_per_turn = 1")
            dataset, batch = self._datasets[name], self._batches[name]
            return InGraphLoop(step, dataset, batch, speed, self.run.interrupts)

        return self.fastest(step, hooks, make_loop)


class _Turns(StepByStep):
    """Hands each call to the driver of the task whose turn it is."""

    def __init__(
        self,
        spec: Any,
        drivers: Mapping[str, StepByStep],
        initializers: list[tf.Operation],
        steps: Steps,
        turns_from: Callable[[int], Iterator[tuple[str, int]]],
    ) -> None:
        super().__init__(spec.train_op, spec.loss, None)
        self.tasks = list(drivers)
        self._drivers, self._initializers = drivers, initializers
        self._steps, self._turns_from = steps, turns_from

    def start(self, session: Any) -> None:
        session.run(self._initializers)
        for driver in self._drivers.values():
            driver.start(session)
        self._turns, self._end = self._turns_from(self._steps.step), self._steps.step

    def plan(self, session: Any, limit: int) -> tuple[int, dict[tf.Tensor, Any]]:
        if self._steps.step >= self._end:
            self.task, self._end = next(self._turns)
            self._current = self._drivers[self.task]
            self.fetches, self.summary = self._current.fetches, self._current.summary
        return self._current.plan(session, min(limit, self._end - self._steps.step))

    def ran(self) -> None:
        self._current.ran()
