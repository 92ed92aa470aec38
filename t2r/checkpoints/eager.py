"""Saving and restoring from eager code, under the names that graph mode uses."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from t2r import files
from t2r.checkpoints import folder, writing
from t2r.checkpoints.difference import Difference
from t2r.checkpoints.reader import Entry, Reader
from t2r.checkpoints.renaming import Rules, map_names
from t2r.compat import tf, tf1
from t2r.compat.variables import optimizer_state
from t2r.errors import CheckpointError, ConfigError

Variables = Mapping[str, tf.Variable] | Iterable[tf.Variable]


def save_variables(
    prefix: files.PathLike, variables: Variables, optimizers: Iterable[Any] = ()
) -> str:
    """Writes an ordinary name-based checkpoint, atomically, and returns its prefix.

    Args:
        prefix: Such as 'run/model.ckpt-100'.
        variables: Saved under their own names, or under a mapping's keys.
        optimizers: Each is a `tf.compat.v1.train` optimizer, which trains all the trainable
            variables, or a pair of one and its variables. Give them in the order in which a
            graph applies them, since that numbers their state.
    """
    prefix = files.normalize(prefix)
    files.require_checkpoint_path(prefix)
    named = _named(variables, optimizers)
    writing.write_checkpoint(prefix, [(name, "", value.numpy()) for name, value in named.items()])
    return prefix


def restore_variables(
    checkpoint: files.PathLike,
    variables: Variables,
    optimizers: Iterable[Any] = (),
    rename: Rules | None = None,
) -> None:
    """Loads what `save_variables` or a training run wrote; all of it, or on an error none.

    The optimizers' state is created first, so the files are not needed once this returns.
    """
    named = _named(variables, optimizers)
    reader = Reader(folder.resolve(checkpoint))
    keys = {name: key for key, name in map_names(reader, rename, named).items()}
    difference = Difference(
        {name: Entry(variable.shape, variable.dtype) for name, variable in named.items()},
        {name: reader.entries[key] for name, key in keys.items()},
    )
    if difference.missing or difference.reshaped:
        lines = [f"{reader.prefix} does not fit these variables.", *difference.lines()]
        raise CheckpointError(
            "\n".join([*lines, "Nothing was changed. Pass rename= if names differ."])
        )
    values = {name: reader.read(keys[name]) for name in named}
    for name, variable in named.items():
        variable.assign(values[name])


def _named(variables: Any, optimizers: Iterable[Any]) -> dict[str, tf.Variable]:
    if not isinstance(variables, Mapping):
        pairs = [(variable.name.removesuffix(":0"), variable) for variable in variables]
        counts = collections.Counter(name for name, _ in pairs)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise ConfigError(f"Several variables are named {twice}. Pass a dict of unique names.")
        variables = dict(pairs)
    named = dict(variables)
    name_of = {variable.ref(): name for name, variable in named.items()}
    trainable = [variable for variable in named.values() if variable.trainable]
    for item in optimizers:
        optimizer, trained = item if isinstance(item, tuple | list) else (item, trainable)
        if not isinstance(optimizer, tf1.train.Optimizer):
            raise ConfigError(
                f"{type(optimizer).__name__} keeps other state than graph mode does. Use a "
                "tf.compat.v1.train optimizer; those work in eager code too."
            )
        for owner, state in optimizer_state(optimizer, list(trained)):
            stem = (
                owner
                if isinstance(owner, str)
                else f"{name_of[owner.ref()]}/{optimizer.get_name()}"
            )
            name, number = stem, 0
            while name in named:
                number += 1
                name = f"{stem}_{number}"
            named[name] = state
    return named
