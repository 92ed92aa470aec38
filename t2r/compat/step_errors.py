"""What the error of a training step means, where only TensorFlow's wording tells."""

import re

from t2r.compat import tf


def is_from_the_input(error: tf.errors.OpError) -> bool:
    return "IteratorGetNext" in error.message


def non_finite_cause(error: tf.errors.OpError) -> str | None:
    """The line in which a histogram or `check_numerics` says that it met NaN or infinity."""
    pattern = r"(?:Nan|Infinity) in summary histogram.*|.*Tensor had .*(?:NaN|Inf).*"
    match = re.search(pattern, error.message)
    return match[0].strip() if match else None


def compile_failure(error: tf.errors.OpError) -> str:
    """The line that says why XLA refused a function."""
    lines = [line.strip() for line in error.message.splitlines()]
    return next((line for line in lines if "XLA" in line or "compil" in line), lines[-1])[:200]


def uncompilable_op(error: tf.errors.OpError) -> str:
    """The op that XLA refused, and why."""
    node = re.search(r"\{\{node ([^}]+)\}\}|at node '?([^\s']+)", error.message)
    name = (node[1] or node[2]) if node else "an op"
    if kind := re.search(r"No registered '(\w+)' OpKernel", error.message):
        return f"{name} ({kind[1]}) has no XLA kernel"
    lines = [line.strip() for line in error.message.rpartition("\nNode: ")[2].splitlines()]
    return f"{name}: {' '.join(lines[1:2] or lines)[:600]}"
