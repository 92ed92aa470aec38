"""Maps a checkpoint's names to a model's."""

import re
from collections.abc import Collection, Iterable, Mapping

from t2r.checkpoints import names
from t2r.checkpoints.reader import Reader
from t2r.errors import CheckpointError, ConfigError

Rules = Mapping[str, str] | Iterable[tuple[str, str]]


def map_names(reader: Reader, rename: Rules | None, model: Collection[str]) -> dict[str, str]:
    """The model's name for each stored name. One that `model` lacks still gets its renamed form.

    The rules apply in order, until one gives a name that the model has. A slot follows its
    variable. An object-based key is also tried as its path and as its variable's own name.
    """
    pairs = rename.items() if isinstance(rename, Mapping) else rename or ()
    rules = [(names.compile_pattern(pattern, "rename"), new) for pattern, new in pairs]
    unmatched = {pattern.pattern for pattern, _ in rules}

    def apply(name: str) -> str:
        for pattern, replacement in rules:
            try:
                name, count = pattern.subn(replacement, name)
            except (re.error, TypeError) as error:
                raise ConfigError(f"rename cannot replace with {replacement!r}: {error}.") from None
            if count:
                unmatched.discard(pattern.pattern)
                if name in model:
                    break
        return name

    stored, originals = reader.entries, reader.original_names()
    targets: dict[str, str] = {}
    for key in stored:  # Sorted, so a variable comes before its slots.
        aliases = dict.fromkeys([key.removesuffix(names.VALUE), key, originals.get(key) or key])
        renamed = {alias: apply(alias) for alias in aliases}
        changed = [new for alias, new in renamed.items() if new != alias]
        options = changed or list(renamed.values())
        owner = names.owner_of(key, stored)
        if owner in targets and key.startswith(f"{owner}/"):
            options = [targets[owner] + key.removeprefix(owner)]
        elif owner is not None:  # An object-based slot must never pass for its variable.
            options = [originals.get(key) or key]
            options = [key] if options[0] == originals.get(owner) else options
        targets[key] = next((name for name in options if name in model), options[0])
    if unmatched:
        weights = [key for key in stored if not names.is_training_state(key, stored)]
        raise names.matches_nothing("rename", min(unmatched), weights, reader.prefix)
    _refuse_collisions(reader.prefix, targets, model)
    return targets


def _refuse_collisions(prefix: str, targets: dict[str, str], model: Collection[str]) -> None:
    seen: dict[str, str] = {}
    for key, target in targets.items():
        if target in model and seen.setdefault(target, key) != key:
            raise CheckpointError(
                f"{prefix} has two sources for '{target}': '{seen[target]}' and '{key}'. Make the "
                "rename rules narrower, or add one that renames the unwanted source away."
            )
