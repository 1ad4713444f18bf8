"""Rewrites paths from the old location to the new, and works on many files at a time."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import orjson

from storage.catalog import Json
from storage.catalog.metadata.properties import LOCATIONS
from storage.errors import BadRequest
from storage.messages import _
from storage.objects import contains, open_store
from storage.tables.referenced_files import statistics_files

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
        """Returns the new path. One from elsewhere stays as it is."""
        inside = path == self.source or path.startswith(f"{self.source}/")
        return self.target + path.removeprefix(self.source) if inside else path

    def of_own(self, path: str) -> str:
        """As `moved`, but refuses a path from elsewhere. A writer can put any path in a manifest,
        and the copy is made with a key that reads every tenant's bytes."""
        if not (path.startswith(f"{self.source}/") and contains(self.source, path)):
            why = _("It refers to {path:.300}, which lies outside its location")
            raise CannotRelocate(why.format(path=path))
        return self.moved(path)

    def moved_document(self, text: str, *, history: set[str]) -> Json:
        """Moves the fields that the spec says are paths. The log keeps the files in `history`."""
        document: Json = orjson.loads(text)
        document["location"] = self.moved(document["location"])
        properties = document.get("properties") or {}
        for name in properties.keys() & LOCATIONS:
            properties[name] = self.moved(properties[name])
        for snapshot in document.get("snapshots") or ():
            if snapshot.get("manifest-list"):
                snapshot["manifest-list"] = self.moved(snapshot["manifest-list"])
            if snapshot.get("manifests"):
                snapshot["manifests"] = list(map(self.moved, snapshot["manifests"]))
        for file in statistics_files(document):
            file["statistics-path"] = self.moved(file["statistics-path"])
        if log := document.get("metadata-log"):
            document["metadata-log"] = [
                entry | {"metadata-file": self.moved(entry["metadata-file"])}
                for entry in log
                if entry["metadata-file"] in history
            ]
        return document


def sizes_under(location: str) -> dict[str, int]:
    store = open_store()
    return {store.location(each.key): each.size for each in store.list(location)}


def batched(paths: Iterable[str]) -> list[list[str]]:
    """Groups the paths: enough to keep the threads busy, and few enough to hold in memory."""
    ordered, size = sorted(paths), 4 * THREADS
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    if len(items := list(items)) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, items))
