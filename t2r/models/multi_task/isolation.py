"""Lets a task use the graph's collections as if it were the only model there."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from t2r.compat import tf1

_SHARED = (tf1.GraphKeys.GLOBAL_STEP, "global_step_read_op_cache")


@contextlib.contextmanager
def own_collections(aliases: Callable[[str], list[str]]) -> Iterator[None]:
    """Empties them, and afterwards puts the earlier entries back before the new ones.

    Meanwhile a lookup by scope also finds an entry under the `aliases` of its name.
    """
    graph = tf1.get_default_graph()
    keys = [key for key in graph.get_all_collection_keys() if key not in _SHARED]
    earlier = {key: graph.get_collection(key) for key in keys}
    for key in keys:
        graph.get_collection_ref(key).clear()
    get_all = graph.get_collection

    def get_collection(name: Any, scope: str | None = None) -> list[Any]:
        return [
            entry
            for entry in get_all(name)
            if scope is None
            or any(re.match(scope, each) for each in aliases(getattr(entry, "name", "")))
        ]

    graph.get_collection = get_collection
    try:
        yield
    finally:
        del graph.get_collection
    for key, entries in earlier.items():
        everything = {id(each): each for each in [*entries, *graph.get_collection(key)]}
        graph.get_collection_ref(key)[:] = everything.values()
