"""Hands one table from a catalog to another, so that a crash anywhere loses no commit.

The new catalog registers it, the old one releases it if it has not changed since, and then the
binding follows. Between the last two the old name still loads, and takes no commit.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from governance.access import audit
from governance.maintenance.relocation import ATTEMPTS, holding
from governance.maintenance.table_locks import writers_held
from governance.models import Binding, Decision, Principal
from governance.refusals import Conflict
from storage.catalog import Catalog, LoadedTable, Occupant, TableRef, Warehouse, metadata
from storage.errors import CommitConflict, NoSuchTable, StorageError, Unavailable


@dataclass(frozen=True)
class Handover:
    source: Catalog
    target: Catalog
    to: Warehouse
    decision: Decision
    actor: Principal

    def hand_over(self, table: Occupant) -> None:
        """Does nothing if it has been dropped meanwhile."""
        there = replace(table.ref, warehouse_id=self.to.id)
        with holding(table.location), writers_held(table.location):
            try:
                self._register_and_release(table, there)
            except Unavailable:
                raise
            except (Conflict, StorageError) as error:
                with suppress(StorageError):
                    self._take_back(table, there)
                if isinstance(error, NoSuchTable):
                    return
                raise
            self._rebind(table.location, there)

    def follow(self, arrived: Occupant) -> None:
        """Finishes a handover that was cut short after the release."""
        with holding(arrived.location), writers_held(arrived.location):
            self._rebind(arrived.location, arrived.ref)

    def _register_and_release(self, listed: Occupant, there: TableRef) -> None:
        for _ in range(ATTEMPTS):
            table = self.source.load_table(listed.ref)
            if (table.uuid, table.location) != (listed.uuid, listed.location):
                raise Conflict("Another table has taken its name in the catalog.")
            with suppress(NoSuchTable):
                if not _follows(table, self.target.load_table(there)):
                    raise Conflict("The other catalog has a different table under its name.")
            arrived = self.target.register_table(there, table.metadata_location, table.location)
            if _history(arrived) != _history(table):
                raise Conflict("The other catalog did not keep all of its snapshots.")
            with suppress(CommitConflict):
                return self.source.release_table(table)
        raise Conflict("A writer that goes round Carbon never lets it rest. Pause that writer.")

    def _take_back(self, table: Occupant, there: TableRef) -> None:
        """Only if the old catalog is seen to have kept it, and the new one has added nothing."""
        copy = self.target.load_table(there)
        for kept in self.source.occupants(table.ref.warehouse_id, near=table.location):
            is_kept = kept.uuid == copy.uuid and not kept.moved
            if is_kept and (kept.dropped or _follows(self.source.load_table(kept.ref), copy)):
                self.target.release_table(copy)

    def _rebind(self, location: str, there: TableRef) -> None:
        Binding.objects.filter(location=location).update(
            warehouse_id=there.warehouse_id, namespace=list(there.namespace), name=there.name
        )
        audit.record("reregistered", self.decision, actor=self.actor, location=location)


def _follows(table: LoadedTable, earlier: LoadedTable) -> bool:
    return earlier.metadata_location in metadata.file_history(
        table.metadata, table.metadata_location
    )


def _history(table: LoadedTable) -> set[int]:
    return {snapshot["snapshot-id"] for snapshot in table.metadata.get("snapshots") or ()}
