"""The vendors and frameworks that archpin knows. The rest of archpin reaches them only through here."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from archpin.errors import UsageError

if TYPE_CHECKING:
    from archpin.plugins.interfaces import Framework, Plugin, Vendor

F = TypeVar("F", bound=Callable[..., Any])

#: Modules that each have a `PLUGIN`. The first vendor is the one meant where none is named.
_VENDORS = [f"archpin.vendors.{name}.plugin" for name in ("nvidia", "amd", "intel", "apple")]
_FRAMEWORKS = ["archpin.frameworks.torch.plugin", "archpin.frameworks.jax.plugin"]

_added: dict[str, list[Any]] = {"vendors": [], "frameworks": []}
_caches: list[Any] = []


def cached(function: F) -> F:
    """`functools.cache`, for an answer that depends on which plug-ins there are."""
    _caches.append(cache(function))
    return cast("F", _caches[-1])


@cached
def vendors() -> list[Vendor]:
    return [importlib.import_module(module).PLUGIN for module in _VENDORS] + _added["vendors"]


@cached
def frameworks() -> list[Framework]:
    return [importlib.import_module(module).PLUGIN for module in _FRAMEWORKS] + _added["frameworks"]


def plugins() -> list[Plugin]:
    return [*frameworks(), *vendors()]


@cached
def vendor(name: str = "") -> Vendor:
    if found := next((each for each in vendors() if name in ("", each.name)), None):
        return found
    raise UsageError(f"This archpin does not know GPUs made by {name!r}.", ["Upgrade archpin."])


def framework(name: str) -> Framework:
    return next(each for each in frameworks() if each.name == name)


def vendor_for(runtime: str | None) -> Vendor | None:
    return next((each for each in vendors() if each.runtime == runtime), None)


@contextlib.contextmanager
def including(vendors: Sequence[Vendor] = (), frameworks: Sequence[Framework] = ()) -> Iterator[None]:
    """Add plug-ins from outside archpin for a while."""
    _use(vendors, frameworks)
    try:
        yield
    finally:
        _use((), ())


def _use(vendors: Sequence[Vendor], frameworks: Sequence[Framework]) -> None:
    _added.update(vendors=list(vendors), frameworks=list(frameworks))
    for each in _caches:
        each.cache_clear()
