"""Saving and restoring from eager code, under the names that graph mode uses."""

import collections
from collections.abc import Iterable, Mapping

from t2r import files
from t2r.checkpoints import folder, writing
from t2r.checkpoints.difference import Difference
from t2r.checkpoints.reader import Entry, Reader
from t2r.checkpoints.renaming import Rules, map_names
from t2r.compat import tf, tf1
from t2r.compat.types import Optimizer
from t2r.compat.variables import optimizer_state
from t2r.errors import CheckpointError, ConfigError

Variables = Mapping[str, tf.Variable] | Iterable[tf.Variable]
Optimizers = Iterable[Optimizer | tuple[Optimizer, Iterable[tf.Variable]]]


def save_variables(
    prefix: files.PathLike, variables: Variables, optimizers: Optimizers = ()
) -> str:
    """Writes an ordinary name-based checkpoint, atomically, and returns its prefix.

    Args:
        prefix: The checkpoint's path without a file extension, such as 'run/model.ckpt-100'.
        variables: The variables to save: a list, to use their own names, or a dict by name.
        optimizers: The `tf.compat.v1.train` optimizers whose state to save too. For one that
            trains only some variables, give the pair (optimizer, variables). List them in the
            order in which a graph applies them, since the names of their state depend on it.
    """
    prefix = files.normalize(prefix)
    files.require_checkpoint_path(prefix)
    named = _named(variables, optimizers)
    writing.write_checkpoint(prefix, [(name, "", value.numpy()) for name, value in named.items()])
    return prefix


def restore_variables(
    checkpoint: files.PathLike,
    variables: Variables,
    optimizers: Optimizers = (),
    rename: Rules | None = None,
) -> None:
    """Loads what `save_variables` or a training run wrote. On an error, no variable changes.

    The optimizers' state is created first, so the files are not needed once this returns.

    Args:
        checkpoint: A folder, a prefix, one of a checkpoint's files, or a SavedModel.
        variables: The variables to set: a list, to use their own names, or a dict by name.
        optimizers: The optimizers whose state to load too, as for `save_variables`.
        rename: Maps regular expressions on the checkpoint's names to their replacements.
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


def _named(variables: Variables, optimizers: Optimizers) -> dict[str, tf.Variable]:
    if isinstance(variables, Mapping):
        named = dict(variables)
    else:
        listed: list[tf.Variable] = list(variables)
        pairs = [(variable.name.removesuffix(":0"), variable) for variable in listed]
        counts = collections.Counter(name for name, _ in pairs)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise ConfigError(f"Several variables are named {twice}. Pass a dict of unique names.")
        named = dict(pairs)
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
