"""Lets t2r, `gin.tf` and Tensor2Robot each give gin the same `tf.*` names, in any order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from t2r.compat.import_hooks import when_imported


@functools.cache
def share_tensorflow_names() -> None:
    """Takes effect when gin is imported, and does not import it."""
    when_imported("gin", _share_constants)
    when_imported("gin", _share_configurables)


def _share_constants(gin: Any) -> None:
    define = gin.config.constant

    @functools.wraps(define)
    def constant(name: str, value: object) -> None:
        known = gin.config._CONSTANTS
        if not (name.startswith("tf.") and name in known and known[name] is value):
            define(name, value)

    gin.constant = gin.config.constant = constant


def _share_configurables(gin: Any) -> None:
    """A second registration would replace the first, and refuse the parameters that it allows."""
    register, known = gin.config.external_configurable, gin.config._REGISTRY

    @functools.wraps(register)
    def external_configurable(
        fn_or_cls: Callable[..., object],
        name: str | None = None,
        module: str | None = None,
        allowlist: Sequence[str] | None = None,
        denylist: Sequence[str] | None = None,
    ) -> object:
        selector = ".".join(filter(None, (module, name)))
        first = known.get(selector) if selector.startswith("tf.") else None
        if first is None or first.wrapped is not fn_or_cls:
            return register(fn_or_cls, name, module, allowlist, denylist)
        known[selector] = first._replace(
            allowlist=[*first.allowlist, *allowlist] if first.allowlist and allowlist else None,
            denylist=[each for each in first.denylist or () if each in (denylist or ())] or None,
        )
        return first.wrapper

    gin.external_configurable = gin.config.external_configurable = external_configurable
