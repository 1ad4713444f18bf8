"""Who owns a location in the bucket.

The database records most owners, and the catalog knows of the tables that have no dataset. The
census, purges, registration and adoption all ask here, so that they cannot disagree.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from uuid import UUID

from django.db.models import Q

from governance.datasets.warehouses import VIEWS, VOLUMES
from governance.models import Binding, Dataset, FormerLocation, Relocation, ViewMetadata
from storage.catalog import Occupant, TableRef, Warehouse, open_catalog
from storage.catalog.names import overlapping
from storage.objects import open_store
from storage.objects.locations import overlaps

# Kinds of claim.
TABLE = "table"  # Live, staged or half purged: only a load tells which.
DROPPED = "dropped table"
BIRTH = "pending birth"
DATASET = "dataset"  # Whether or not the catalog still has its table.
VOLUME = "volume"
VIEW = "view"
RELOCATION = "relocation"
FORMER = "former location"
RESERVED = "reserved folder"


@dataclass(frozen=True)
class Claim:
    kind: str
    location: str
    name: str = ""
    workspace_id: UUID | None = None
    dataset_id: UUID | None = None
    table: Occupant | None = None
    # Of a table: a birth, drop or move is under way, so having no dataset is no fault.
    in_transit: bool = False
    # The table that a dataset is bound to.
    bound_to: tuple[TableRef, UUID | None] | None = None
    # Its drop has expired. An owner may purge the files, but no other tenant may have them.
    expired: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name or self.location}"


Source = Callable[[], Iterable[Claim]]
SOURCES: list[Source] = []

_OWNER = ("dataset__name", "dataset__project__workspace", "dataset")
_STATE = ("dataset__status", "dataset__drop")


def claims_locations(source: Source) -> Source:
    """Registers a function that yields claims. Record a claim before the first byte under it."""
    SOURCES.append(source)
    return source


def recorded_claims(near: str | None = None) -> list[Claim]:
    """The claims in the database: all, or those that overlap a location.

    A move hands a claim from its relocation to the binding, and from the binding to a former
    location. They are read in that order, so none is missed.
    """

    def where(column: str = "location") -> Q:
        return overlapping(near, column) if near else Q()

    arriving = Relocation.objects.filter(where("target_location"))
    left = FormerLocation.objects.filter(where())
    registered = (claim for source in SOURCES for claim in source())
    return [
        *_of_moves(RELOCATION, arriving.values_list("target_location", *_OWNER)),
        *_of_bindings(where()),
        *_of_views(where()),
        *_of_moves(FORMER, left.values_list("location", *_OWNER)),
        *(claim for claim in registered if not near or overlaps(claim.location, near)),
    ]


def claims_on(location: str, warehouse: Warehouse) -> list[Claim]:
    """Every claim that holds a location in this warehouse, equals it or lies inside it."""
    folders = [open_store().location(f"{warehouse.key_prefix}{name}") for name in (VIEWS, VOLUMES)]
    return [
        *recorded_claims(location),
        *(Claim(RESERVED, folder) for folder in folders if overlaps(folder, location)),
        *(
            Claim(DROPPED if table.dropped else TABLE, table.location, table=table)
            for table in open_catalog().occupants(warehouse.id, near=location)
        ),
    ]


def _of_moves(kind: str, rows: Iterable[tuple[str, str, UUID, UUID]]) -> Iterator[Claim]:
    for location, name, workspace_id, dataset_id in rows:
        yield Claim(kind, location, name or "", workspace_id, dataset_id)


def _of_bindings(where: Q) -> Iterator[Claim]:
    rows = Binding.objects.filter(where).values_list(
        "warehouse_id", "namespace", "name", "table_uuid", *_STATE, "location", *_OWNER
    )
    for warehouse_id, namespace, name, uuid, status, drop, *whose in rows:
        is_dropped = status == Dataset.Status.DELETED
        yield replace(
            Claim(DATASET if uuid else VOLUME, *whose),
            in_transit=is_dropped,
            bound_to=(TableRef(warehouse_id, tuple(namespace), name), uuid),
            expired=is_dropped and not drop,
        )


def _of_views(where: Q) -> Iterator[Claim]:
    rows = ViewMetadata.objects.filter(where).values_list(*_STATE, "location", *_OWNER)
    for status, drop, *whose in rows:
        yield replace(Claim(VIEW, *whose), expired=status == Dataset.Status.DELETED and not drop)
