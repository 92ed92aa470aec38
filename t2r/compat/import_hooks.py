"""Acts when a module is imported, so that nothing heavy has to load before it is wanted."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_after: dict[str, list[Callable[[ModuleType], None]]] = {}
_through: dict[str, str] = {}
_served: dict[str, Callable[[str], ModuleType]] = {}


def when_imported(name: str, adjust: Callable[[ModuleType], None]) -> None:
    """Calls `adjust` on a module once it has loaded, which may be at once."""
    if name in sys.modules:
        adjust(sys.modules[name])
    else:
        _after.setdefault(name, []).append(adjust)
        _install()


def import_through(name: str, preparer: str) -> None:
    """Importing `name` first imports the module `preparer`, which may itself import `name`."""
    _through[name] = preparer
    _install()


def serve(root: str, find: Callable[[str], ModuleType]) -> None:
    """Importing `root`, or any name below it, gives what `find` returns for that full name."""
    _served[root] = find
    _install()


def spec_on_disk(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What Python would find without these hooks."""
    others = (f for f in sys.meta_path if not isinstance(f, _Finder) and hasattr(f, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)


@functools.cache
def _install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for root, find in _served.items():
            if f"{name}.".startswith(f"{root}."):
                return ModuleSpec(name, _Alias(find))  # type: ignore[arg-type]
        if name not in _after and name not in _through:
            return None
        spec = spec_on_disk(name, path)
        if spec and spec.loader:
            spec.loader = _Watcher(spec)  # type: ignore[assignment]
        return spec


class _Alias:
    """A loader that leaves another module in `sys.modules`, which is what an import returns."""

    def __init__(self, find: Callable[[str], ModuleType]) -> None:
        self._find = find

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        del sys.modules[module.__name__]
        sys.modules[module.__name__] = self._find(module.__name__)


class _Watcher:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        assert spec.loader
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        if preparer := _through.pop(name, None):
            del sys.modules[name]
            importlib.import_module(preparer)
            importlib.import_module(name)
            return
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for adjust in _after.pop(name, []):
            adjust(sys.modules[name])
