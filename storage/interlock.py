"""Blocks every write of this process: to the catalog, to the bucket, and through a credential."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")

_refusal: Callable[[], Exception] | None = None


def engage(refusal: Callable[[], Exception] | None) -> None:
    """Makes every later write raise this refusal. None allows writes again."""
    global _refusal
    _refusal = refusal


def engaged() -> bool:
    return _refusal is not None


def before_write() -> None:
    if _refusal:
        raise _refusal()


def before_s3_call(model: Any, **details: Any) -> None:
    if not model.name.startswith(("Get", "Head", "List")):
        before_write()


def guarded(target: T, *, reads: frozenset[str]) -> T:
    """While engaged, any method that is not known to be a read counts as a write."""
    return cast(T, _Guarded(target, reads)) if _refusal else target


class _Guarded:
    def __init__(self, target: object, reads: frozenset[str]) -> None:
        self._target, self._reads = target, reads

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if callable(member) and name not in self._reads:
            before_write()
        return member
