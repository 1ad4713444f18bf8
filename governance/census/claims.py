"""Every claim on the bucket at one moment, by location. What nobody claims is an orphan."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from governance.datasets.locations import (
    BIRTH,
    DROPPED,
    FORMER,
    RELOCATION,
    TABLE,
    Claim,
    recorded_claims,
)
from governance.models import Binding, PendingTable
from storage.catalog import Occupant, TableRef, Warehouse
from storage.errors import CatalogUnavailable, NoSuchWarehouse, StorageError
from storage.tables.referenced_files import canonical

if TYPE_CHECKING:
    from governance.census.planes import Planes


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
        births, recorded = _in_the_index() if planes.has_index else (set(), [])
        recorded += [Claim(each.kind, each.location, each.name) for each in self.coverage.others]

        moving = {_folder(each.location) for each in recorded if each.kind in (RELOCATION, FORMER)}
        datasets = {claim.bound_to: claim for claim in recorded if claim.bound_to}
        # A dataset keeps its claim when the catalog loses its table: the files can be registered.
        self._by_location = {_folder(c.location): c for c in (*recorded, *datasets.values())}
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


def _in_the_index() -> tuple[set[TableRef], list[Claim]]:
    births = {pending.ref for pending in PendingTable.objects.all()}
    return births, [claim for claim in recorded_claims() if not claim.expired]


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
