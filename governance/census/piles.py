"""Counting objects in memory that does not grow with their number."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import TypeVar

from storage.objects import StoredObject

MOST_NAMED = 100  # In one table or prefix.
JUDGED_AT_ONCE = 5000

T = TypeVar("T")


@dataclass(slots=True)
class Tally:
    """What is neither data, metadata nor an orphan is in a volume, a move or the quarantine."""

    total_objects: int = 0
    total_bytes: int = 0
    data_objects: int = 0
    data_bytes: int = 0
    metadata_objects: int = 0
    metadata_bytes: int = 0
    orphan_objects: int = 0
    orphan_bytes: int = 0

    def count(self, size: int) -> None:
        self.total_objects += 1
        self.total_bytes += size

    def count_orphan(self, size: int) -> None:
        self.count(size)
        self.orphan_objects += 1
        self.orphan_bytes += size

    def count_file(self, size: int, *, is_metadata: bool) -> None:
        self.count(size)
        if is_metadata:
            self.metadata_objects += 1
            self.metadata_bytes += size
        else:
            self.data_objects += 1
            self.data_bytes += size

    def add(self, other: "Tally") -> None:
        for name, value in asdict(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass(slots=True)
class Pile:
    """The first few objects, and the true totals of all."""

    first: list[StoredObject] = field(default_factory=list)
    objects: int = 0
    size: int = 0

    @property
    def overflows(self) -> bool:
        return self.objects > len(self.first)

    def add(self, stored: StoredObject) -> None:
        self.objects += 1
        self.size += stored.size
        if len(self.first) < MOST_NAMED:
            self.first.append(stored)

    def remove(self, stored: StoredObject) -> None:
        self.first.remove(stored)
        self.objects -= 1
        self.size -= stored.size


def batches(items: Iterable[T], size: int = JUDGED_AT_ONCE) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
