"""How a path under the old location reads under the new one."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from storage.errors import BadRequest
from storage.objects import contains, open_store

THREADS = 8

T = TypeVar("T")
R = TypeVar("R")


class CannotRelocate(BadRequest):
    """The table is damaged, or holds something that cannot be moved correctly."""


@dataclass(frozen=True)
class Paths:
    source: str
    target: str

    def moved(self, path: str) -> str:
        """A path from elsewhere stays as it is."""
        inside = path == self.source or path.startswith(f"{self.source}/")
        return self.target + path.removeprefix(self.source) if inside else path

    def of_own(self, path: str) -> str:
        """For a file that is to be read. A writer can put any path in a manifest, and the copy
        is made with a key that reads every tenant's bytes."""
        if not (path.startswith(f"{self.source}/") and contains(self.source, path)):
            raise CannotRelocate(f"It refers to {path:.300}, which lies outside its location")
        return self.moved(path)


def sizes_under(location: str) -> dict[str, int]:
    store = open_store()
    return {store.location(each.key): each.size for each in store.list(location)}


def a_few_at_a_time(paths: Iterable[str]) -> list[list[str]]:
    """Enough to keep the threads busy, and few enough to hold in memory."""
    ordered, size = sorted(paths), 4 * THREADS
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    if len(items := list(items)) < 2:
        return list(map(work, items))
    threads = ThreadPoolExecutor(THREADS)
    try:
        return list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)
