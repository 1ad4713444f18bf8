"""Counting objects without holding them in memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from hashlib import blake2b
from itertools import islice
from typing import TypeVar

from storage.objects import StoredObject

MAX_NAMED = 100  # In one table or prefix.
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


def member(*facts: object) -> int:
    """A hash by which a finding remembers each of the many things that it stands for."""
    return int.from_bytes(blake2b(json.dumps(facts).encode(), digest_size=8).digest(), signed=True)


def member_of(stored: StoredObject) -> int:
    """An object that is written again is another."""
    return member(stored.key.replace("\0", "\ufffd"), stored.size, stored.modified_at.timestamp())


@dataclass(slots=True)
class Pile:
    """The first few objects, and the true totals of all. Those that are accepted lie apart."""

    first: list[StoredObject] = field(default_factory=list)
    objects: int = 0
    size: int = 0
    members: list[int] = field(default_factory=list)
    accepted: dict[str, "Pile"] = field(default_factory=dict)  # By the key of their finding.

    @property
    def overflows(self) -> bool:
        return self.objects > len(self.first)

    def add(self, stored: StoredObject, accepted_as: str | None = None) -> None:
        if accepted_as:
            self.accepted.setdefault(accepted_as, Pile()).add(stored)
            return
        self.members.append(member_of(stored))
        self.objects += 1
        self.size += stored.size
        if len(self.first) < MAX_NAMED:
            self.first.append(stored)

    def remove(self, stored: StoredObject) -> None:
        self.first.remove(stored)
        self.members.remove(member_of(stored))
        self.objects -= 1
        self.size -= stored.size


def batches(items: Iterable[T], size: int = JUDGED_AT_ONCE) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
