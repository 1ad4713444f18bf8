"""Births, the binding of a dataset to its table, and records of work that a crash may cut short."""

from typing import Any, Self

from django.contrib.postgres.fields import ArrayField
from django.db import models

from governance.models.access import Principal
from governance.models.base import LOOSE, Base, Clock, Identified
from governance.models.datasets import Dataset, Substrate
from storage.catalog import LoadedTable, TableRef


class Birth(Base):
    """Says that an object came through the gate, and keeps what the estate has no column for."""

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="birth", **LOOSE)
    actor = models.ForeignKey(Principal, models.PROTECT, related_name="+")
    born_at = models.DateTimeField(db_default=Clock())
    retention_in_doubt = models.BooleanField(
        db_default=False, help_text="An earlier release may have invented its table's retention."
    )
    satellite_id = models.UUIDField(null=True, db_index=True)
    created_by = models.TextField(
        blank=True, db_default="", help_text="The application's own user, as the caller named them."
    )
    description = models.TextField(blank=True, db_default="")


class NamesTable(models.Model):
    warehouse_id = models.UUIDField()
    namespace = ArrayField(models.TextField(), default=list)
    name = models.TextField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return ".".join([*self.namespace, self.name])

    @property
    def ref(self) -> TableRef:
        return TableRef(self.warehouse_id, tuple(self.namespace), self.name)

    @staticmethod
    def fields_for(ref: TableRef) -> dict[str, Any]:
        return {"warehouse_id": ref.warehouse_id, "namespace": [*ref.namespace], "name": ref.name}


class Binding(NamesTable):
    """Ties a dataset to its table in the technical catalog. A volume has only the location."""

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="binding", **LOOSE)
    table_uuid = models.UUIDField(null=True, db_index=True)
    location = models.TextField()

    @classmethod
    def to(cls, table: LoadedTable, dataset: Dataset) -> Self:
        named = cls.fields_for(table.ref)
        return cls(dataset=dataset, table_uuid=table.uuid, location=table.location, **named)


class PendingTable(NamesTable, Identified):
    """A table being created. Recorded first, and deleted with the commit of its binding."""

    dataset_id = models.UUIDField()
    started_at = models.DateTimeField(db_default=Clock())


class PendingCommit(Identified):
    """A commit to a native. Recorded first, and deleted with the transaction of the same id."""

    dataset = models.ForeignKey(Dataset, related_name="+", **LOOSE)
    actor_name = models.TextField()
    operation = models.TextField()
    base_location = models.TextField(
        blank=True, help_text="The pointer before a commit that adds no snapshot of Carbon's."
    )
    started_at = models.DateTimeField(db_default=Clock())


class Stamp(Identified):
    """A substrate declared by a decision, with what is needed to take it back."""

    dataset = models.ForeignKey(Dataset, related_name="stamps", **LOOSE)
    decision = models.ForeignKey("Decision", models.PROTECT, related_name="stamps")
    previous = models.TextField(choices=Substrate)
    snapshot_id = models.BigIntegerField(
        null=True, help_text="The snapshot that the rows left in PostgreSQL were found equal to."
    )
    postgres_rows = models.TextField(blank=True, help_text="Their fingerprint at that moment.")
    only_in_iceberg = models.BigIntegerField(default=0)
    stamped_at = models.DateTimeField(db_default=Clock())
