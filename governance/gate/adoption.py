"""A table that is already in the catalog becomes a dataset's, or stops being one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import transaction

from governance.access import audit
from governance.gate.commits import lock_for_write
from governance.gate.layout import Layout, Retention
from governance.gate.origins import Origin
from governance.models import Binding, Dataset, Decision, Principal, Privilege
from governance.refusals import LocationTaken
from governance.vending.belt import scope_within_bounds
from governance.vending.targets import Target
from storage.catalog import LoadedTable, TableChange, TableRef, open_catalog
from storage.catalog.overlap import overlapping

POLICIES = {"layout": tuple(Layout().properties), "retention": tuple(Retention().properties)}


def undeclared(table: LoadedTable) -> list[str]:
    """A policy that is stated in part is declared: adding the rest would change what it means."""
    stated = table.metadata.get("properties") or {}
    return [policy for policy, names in POLICIES.items() if not stated.keys() & names]


@dataclass(frozen=True)
class Adopted(Origin):
    """The caller keeps others from adopting, moving or dropping it."""

    decided = True

    ref: TableRef

    @contextmanager
    def table(
        self, dataset: Dataset, defaults: dict[str, str], *, actor: Principal
    ) -> Iterator[LoadedTable]:
        catalog = open_catalog()
        table = catalog.load_table(self.ref)
        scope_within_bounds(Target(dataset.workspace_id, table.location), Privilege.TABLE_READ_DATA)
        if Binding.objects.filter(overlapping(table.location)).exists():
            raise LocationTaken(f"{table.location} belongs to a dataset already.")
        if lacking := {n: defaults[n] for policy in undeclared(table) for n in POLICIES[policy]}:
            declare = {"action": "set-properties", "updates": lacking}
            [table] = catalog.commit([TableChange(self.ref, [], [declare], table)])
        yield table


@transaction.atomic
def disown(dataset: Dataset, *, decision: Decision, actor: Principal) -> None:
    """The dataset is deleted, and its table stays in the catalog as nobody's."""
    dataset = lock_for_write(dataset.id)
    location = dataset.binding.location
    dataset.binding.delete()
    Dataset.objects.filter(id=dataset.id).update(status=Dataset.Status.DELETED)
    audit.record("disowned", dataset, actor=actor, location=location, decision=decision.id)
