"""Counts a bucket's objects without holding them all in memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from hashlib import blake2b
from itertools import islice
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, PlainSerializer

from storage.objects import StoredObject

MAX_NAMED = 100  # In one table or prefix.
BATCH_SIZE = 5000

T = TypeVar("T")
# A part's result holds its hashes as one text, since there can be millions.
Hashes = Annotated[
    list[int],
    PlainSerializer(lambda hashes: " ".join(map(str, hashes))),
    BeforeValidator(lambda text: text.split() if isinstance(text, str) else text),
]


@dataclass(slots=True)
class ObjectCounts:
    """Objects and bytes by role. The rest of the total is in volumes, moves or the quarantine."""

    total_objects: int = 0
    total_bytes: int = 0
    data_objects: int = 0
    data_bytes: int = 0
    metadata_objects: int = 0
    metadata_bytes: int = 0
    orphan_objects: int = 0
    orphan_bytes: int = 0
    former_objects: int = 0
    former_bytes: int = 0

    def count(self, size: int) -> None:
        self.total_objects += 1
        self.total_bytes += size

    def count_orphan(self, size: int) -> None:
        self.count(size)
        self.orphan_objects += 1
        self.orphan_bytes += size

    def count_former(self, size: int, objects: int = 1) -> None:
        self.total_objects += objects
        self.total_bytes += size
        self.former_objects += objects
        self.former_bytes += size

    def count_file(self, size: int, *, is_metadata: bool) -> None:
        self.count(size)
        if is_metadata:
            self.metadata_objects += 1
            self.metadata_bytes += size
        else:
            self.data_objects += 1
            self.data_bytes += size

    def add(self, other: "ObjectCounts") -> None:
        for name, value in asdict(other).items():
            setattr(self, name, getattr(self, name) + value)


def member_hash(*facts: object) -> int:
    """An entry of `Finding.members`, by which a finding remembers each thing that it stands for."""
    return _hash(json.dumps(facts))


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def storable_key(stored: StoredObject) -> str:
    return stored.key.replace("\0", "\ufffd")  # PostgreSQL cannot store a NUL.


def object_hash(stored: StoredObject) -> int:
    """Identifies one version of an object: it changes when the object is written again."""
    # The JSON that `member_hash` would make of these, in a third of the time.
    key = json.dumps(storable_key(stored))
    return _hash(f"[{key}, {stored.size}, {stored.modified_at.timestamp()}]")


@dataclass(slots=True)
class StrayObjects:
    """The orphans of a prefix, or the unreferenced files of a table: the first few, and totals."""

    first: list[StoredObject] = field(default_factory=list)
    size: int = 0
    members: list[int] = field(default_factory=list)
    # Those that an owner has accepted are kept apart, by the key of their finding.
    accepted: dict[str, "StrayObjects"] = field(default_factory=dict)

    @property
    def too_many_to_name(self) -> bool:
        return len(self.members) > len(self.first)

    def add(self, stored: StoredObject, accepted_as: str | None = None) -> None:
        if accepted_as:
            self.accepted.setdefault(accepted_as, StrayObjects()).add(stored)
            return
        self.members.append(object_hash(stored))
        self.size += stored.size
        if len(self.first) < MAX_NAMED:
            self.first.append(stored)

    def remove(self, stored: StoredObject) -> None:
        self.first.remove(stored)
        self.members.remove(object_hash(stored))
        self.size -= stored.size


def batches(items: Iterable[T], size: int = BATCH_SIZE) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
