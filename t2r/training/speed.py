"""The switches of the techniques that make training fast."""

import dataclasses

import gin

from t2r.errors import ConfigError


@gin.configurable(module="t2r.training")
@dataclasses.dataclass(frozen=True)
class TrainingSpeed:
    """Turns each technique off. An input generator's `cache_mb` does that for its cache.

    Args:
        in_graph_loop: Whether to take many steps in one session call.
        steps_per_call: The most steps in one call, and so the most batches read ahead.
        xla: Whether to compile that loop. None decides from the ops in the graph.
        background_saving: Whether training goes on while a checkpoint is written.
    """

    in_graph_loop: bool = True
    steps_per_call: int = 100
    xla: bool | None = None
    background_saving: bool = True

    def __post_init__(self) -> None:
        if self.steps_per_call < 1:
            raise ConfigError(
                f"TrainingSpeed.steps_per_call is {self.steps_per_call}; use 1 or more."
            )
