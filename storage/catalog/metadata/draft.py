"""A table's metadata while the updates of one commit are applied to it."""

from dataclasses import dataclass, field
from functools import cached_property

from storage.catalog.interface import Json
from storage.catalog.metadata.documents import Definitions
from storage.errors import BadRequest
from storage.objects.locations import parse


@dataclass
class Draft:
    document: Json
    root: str  # the location that the catalog assigned, which `set-location` does not move
    now_ms: int
    changed: bool = False
    added_ids: dict[Definitions, set[int]] = field(default_factory=dict)
    last_added: dict[Definitions, int | None] = field(default_factory=dict)
    added_snapshots: set[int] = field(default_factory=set)
    removed_snapshots: bool = False

    @property
    def version(self) -> int:
        return int(self.document["format-version"])

    @cached_property
    def snapshots(self) -> dict[int, Json]:
        """By id. The document's own list is written from this at the end."""
        return {snapshot["snapshot-id"]: snapshot for snapshot in self.document["snapshots"]}

    def put(self, key: str, value: object) -> None:
        if self.document.get(key) != value:
            self.document[key] = value
            self.changed = True

    def check_folder(self, location: str, what: str) -> None:
        if not parse(self.root).holds(parse(location)):
            raise BadRequest(f"{what} must lie inside the table's location {self.root}: {location}")

    def check_file(self, location: str, what: str) -> None:
        self.check_folder(location, what)
        # The object at the table's location itself is a sibling of the folder, not inside it.
        if location.endswith("/") or location == self.root:
            raise BadRequest(f"{what} must name a file, not a folder: {location}")
