"""The files that a table names and its readers cannot get."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from governance.census.counters import batches, member
from governance.census.table_files import Reach, Role
from storage.objects import open_store
from storage.tables.referenced_files import normalized

MAX_EXAMPLES = 5


@dataclass
class Losses:
    """Files that are missing, or lie outside the table, beyond the reach of its credentials."""

    missing: int = 0
    outside: int = 0
    examples: list[str] = field(default_factory=list)
    members: list[int] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.members)

    @classmethod
    def of(cls, reach: Reach) -> "Losses":
        """Looks in the bucket now. The census finds the same from its one listing."""
        losses = cls()
        with closing(reach.files()) as files:
            for batch in batches(file for file, role in files if role != Role.ACCESSORY):
                losses.look_for(batch, reach)
        return losses

    def look_for(self, locations: list[str], reach: Reach) -> None:
        absent = set(_absent(locations, reach.location))
        for location in locations:
            if location in absent or location in reach.lost:
                self.add_missing(location)
            elif not location.startswith(f"{reach.location}/"):
                self.outside += 1
                self._add("outside", location)

    def add_missing(self, location: str) -> None:
        self.missing += 1
        self._add("missing", location)

    def _add(self, how: str, location: str) -> None:
        self.members.append(member(how, location))
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(location)


def _absent(locations: Collection[str], table: str) -> Iterator[str]:
    """By one listing for those in the table, and one for each folder elsewhere in the bucket."""
    store = open_store()
    root, keys_by_folder = store.location(""), defaultdict(set)
    for location in locations:
        if normalized(location) != location:
            yield location  # Stores and clients disagree on which object that is.
        elif location.startswith(root):
            folder = table if location.startswith(f"{table}/") else location.rpartition("/")[0]
            keys_by_folder[folder].add(location.removeprefix(root))
    for keys in keys_by_folder.values():
        keys.difference_update(each.key for each in store.between(min(keys)[:-1], max(keys)))
        yield from (root + key for key in keys)
