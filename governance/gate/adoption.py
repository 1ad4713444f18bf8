"""A table that is already in the catalog becomes a dataset's, or stops being one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import transaction

from governance.access import audit
from governance.datasets.commits import lock_for_write
from governance.datasets.locations import recorded_claims
from governance.estate import table_names
from governance.gate.layout import Layout, Retention
from governance.gate.origins import Origin
from governance.models import Dataset, Decision, Principal, Privilege
from governance.refusals import LocationTaken
from governance.vending.belt import scope_within_bounds
from governance.vending.targets import Target
from storage.catalog import LoadedTable, TableChange, TableRef, open_catalog

POLICIES = {"layout": tuple(Layout().properties), "retention": tuple(Retention().properties)}


def undeclared(table: LoadedTable) -> list[str]:
    """A policy that is stated in part is declared: adding the rest would change what it means."""
    stated = table.metadata.get("properties") or {}
    return [policy for policy, names in POLICIES.items() if not stated.keys() & names]


def declare_layout(table: LoadedTable, defaults: dict[str, str]) -> LoadedTable:
    """For a table that had a life before its birth. It keeps its own retention, or has none."""
    if "layout" not in undeclared(table):
        return table
    declare = {"action": "set-properties", "updates": {n: defaults[n] for n in POLICIES["layout"]}}
    [declared] = open_catalog().commit([TableChange(table.ref, [], [declare])])
    return declared


@dataclass(frozen=True)
class Adopted(Origin):
    """The caller keeps others from adopting, moving or dropping it."""

    decided = True

    ref: TableRef

    @contextmanager
    def table(
        self, dataset: Dataset, defaults: dict[str, str], *, actor: Principal
    ) -> Iterator[LoadedTable]:
        table = open_catalog().load_table(self.ref)
        scope_within_bounds(Target(dataset.workspace_id, table.location), Privilege.TABLE_READ_DATA)
        if recorded_claims(table.location):
            raise LocationTaken(f"{table.location} belongs to a dataset already.")
        yield declare_layout(table, defaults)
        table_names.record(dataset.id)


@transaction.atomic
def disown(dataset: Dataset, *, decision: Decision, actor: Principal) -> None:
    """The dataset is deleted, and its table stays in the catalog as nobody's."""
    dataset = lock_for_write(dataset.id)
    location = dataset.binding.location
    dataset.binding.delete()
    Dataset.objects.filter(id=dataset.id).update(status=Dataset.Status.DELETED)
    audit.record("disowned", dataset, actor=actor, location=location, decision=decision.id)
