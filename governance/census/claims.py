"""Who has a claim on a location. What nobody claims is an orphan."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from uuid import UUID

from django.db.models import Q

from governance.models import (
    Binding,
    Dataset,
    FormerLocation,
    PendingTable,
    Relocation,
    ViewMetadata,
)
from storage.catalog import Occupant, TableRef, Warehouse
from storage.errors import CatalogUnavailable, NoSuchWarehouse, StorageError
from storage.tables.reach import canonical

if TYPE_CHECKING:
    from governance.census.planes import Planes

TABLE = "table"  # Live, staged or half purged: only a load tells which.
DROPPED = "dropped table"
BIRTH = "pending birth"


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

    def __str__(self) -> str:
        return f"{self.kind} {self.name or self.location}"


Bound = tuple[tuple[TableRef, UUID | None], Claim]
Source = Callable[[], Iterable[Claim]]
SOURCES: list[Source] = []


def claims_locations(source: Source) -> Source:
    """Registers a function that yields claims. Record a claim before the first byte under it."""
    SOURCES.append(source)
    return source


class Claims:
    """The claims at one moment. Raises if the catalog cannot be read.

    A claim is recorded before its first file is written. So to judge an object, list it first and
    read the claims afterwards.
    """

    def __init__(self, planes: "Planes") -> None:
        # The order matters: work under way hands its claim on to a binding, in one transaction.
        warehouses = planes.ask(planes.catalog.warehouses)
        occupants = planes.ask(lambda: _occupants(planes, warehouses))
        self.coverage = planes.coverage(warehouses)
        births, others, bound = _in_the_index() if planes.has_index else (set(), [], [])
        others += [Claim(each.kind, each.location, each.name) for each in self.coverage.others]

        self._by_location = {_folder(claim.location): claim for claim in others}
        moving = set(self._by_location)
        datasets = dict(bound)
        for _, claim in bound:
            self._by_location[_folder(claim.location)] = claim
        self.tables: list[Claim] = []
        for table in sorted(occupants, key=lambda table: f"{_folder(table.location)}/"):
            location = _folder(table.location)
            nameless = Claim("", "", ".".join([*table.ref.namespace, table.ref.name]))
            dataset = datasets.get((table.ref, table.uuid), nameless)
            is_born = table.ref in births
            self._by_location[location] = claim = replace(
                dataset,
                kind=DROPPED if table.dropped else BIRTH if is_born else TABLE,
                location=location,
                table=table,
                in_transit=dataset.in_transit or is_born or location in moving,
            )
            self.tables.append(claim)

    def __iter__(self) -> Iterator[Claim]:
        return iter(self._by_location.values())

    def claimant(self, location: str) -> Claim | None:
        """The nearest claim at or above a location."""
        return next(self.claimants(location), None)

    def claimants(self, location: str) -> Iterator[Claim]:
        """Nearest first."""
        while location:
            if claim := self._by_location.get(location):
                yield claim
            location = location.rpartition("/")[0]

    def within(self, location: str) -> list[Claim]:
        """The claims at or below a location."""
        folder = f"{_folder(location)}/"
        return [claim for at, claim in self._by_location.items() if f"{at}/".startswith(folder)]


def _in_the_index() -> tuple[set[TableRef], list[Claim], list[Bound]]:
    births = {pending.ref for pending in PendingTable.objects.all()}
    others = [claim for source in SOURCES for claim in source()]
    bound = list(_bound())
    return births, [*_views(), *others], bound


def _folder(location: str) -> str:
    return canonical(location).rstrip("/")


def _occupants(planes: "Planes", warehouses: list[Warehouse]) -> list[Occupant]:
    found: list[Occupant] = []

    def go_by_the_binding(ref: TableRef, error: StorageError) -> None:
        """Then only that table is unknown. With no binding, any object might be one of its own."""
        if not planes.has_index:
            planes.unplaced[ref] = error
            return
        names = {"warehouse_id": ref.warehouse_id, "namespace": list(ref.namespace)}
        binding = Binding.objects.filter(**names, name=ref.name).first()
        if binding is None or binding.table_uuid is None:
            raise error
        found.append(Occupant(ref, binding.table_uuid, binding.location, "", dropped=False))

    for warehouse in warehouses:
        try:
            found.extend(planes.catalog.occupants(warehouse.id, unreadable=go_by_the_binding))
        except NoSuchWarehouse as error:
            # Unless it was retired this moment, which only an empty one can be.
            if warehouse in planes.catalog.warehouses():
                raise CatalogUnavailable(str(error)) from None
    # A table that was re-registered a moment ago is in both catalogs.
    held = {each.location for each in found if not each.moved}
    return [each for each in found if not (each.moved and each.location in held)]


_LIVE_OR_RESTORABLE = ~Q(dataset__status=Dataset.Status.DELETED) | Q(dataset__drop__isnull=False)
_WHOSE = ("location", "dataset__name", "dataset__project__workspace", "dataset")


def _bound() -> Iterator[Bound]:
    """A dataset keeps its claim when the catalog loses its table: the files can be registered."""
    bindings = Binding.objects.filter(_LIVE_OR_RESTORABLE).values_list(
        "warehouse_id", "namespace", "name", "table_uuid", "dataset__status", *_WHOSE
    )
    for warehouse_id, namespace, name, uuid, status, *whose in bindings:
        claim = Claim("dataset" if uuid else "volume", *whose)
        identity = TableRef(warehouse_id, tuple(namespace), name), uuid
        yield identity, replace(claim, in_transit=status == Dataset.Status.DELETED)


@claims_locations
def _moves() -> Iterator[Claim]:
    for whose in Relocation.objects.values_list("target_location", *_WHOSE[1:]):
        yield Claim("relocation", whose[0], whose[1] or "", *whose[2:])
    for whose in FormerLocation.objects.values_list(*_WHOSE):
        yield Claim("former location", whose[0], whose[1] or "", *whose[2:])


def _views() -> Iterator[Claim]:
    for whose in ViewMetadata.objects.filter(_LIVE_OR_RESTORABLE).values_list(*_WHOSE):
        yield Claim("view", *whose)
