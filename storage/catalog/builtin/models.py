import gzip
import uuid
from typing import Self

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from storage.catalog.interface import Occupant, TableRef


class Warehouse(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.TextField(unique=True)
    key_prefix = models.TextField(unique=True)
    created_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return self.name


class Grant(models.Model):
    warehouse = models.ForeignKey(Warehouse, models.CASCADE, related_name="grants", db_index=False)
    identity = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["warehouse", "identity"], name="catalog_grant_once")
        ]

    def __str__(self) -> str:
        return f"{self.identity} on {self.warehouse_id}"


class State(models.TextChoices):
    RESERVED = "reserved"  # holds its name and location until the first file is written
    LIVE = "live"
    DROPPED = "dropped"  # restorable until it expires
    MOVED = "moved"  # can still be loaded, as it was, by those who have yet to hear of the move
    PURGING = "purging"  # remembers the location until its last file is gone


def stored_text(text: str, gzipped: bytes | memoryview) -> str:
    return text or gzip.decompress(gzipped).decode()


class TableQuerySet(models.QuerySet["Table"]):
    def named(self, ref: TableRef) -> Self:
        return self.filter(
            warehouse_id=ref.warehouse_id, namespace=list(ref.namespace), name=ref.name
        )


class Table(models.Model):
    """A row is written before its table's first file and deleted after its last."""

    warehouse = models.ForeignKey(Warehouse, models.PROTECT, related_name="tables", db_index=False)
    namespace = ArrayField(models.TextField())
    name = models.TextField()
    state = models.TextField(choices=State)
    uuid = models.UUIDField()
    location = models.TextField(unique=True)
    metadata_location = models.TextField()
    # Text and not jsonb: a load returns the file's own bytes, and parses nothing.
    metadata_text = models.TextField()
    # In its place, where a commit wrote a gzipped file. Read the two with `stored_text`.
    metadata_gzip = models.BinaryField(db_default=b"")
    created_at = models.DateTimeField(db_default=Now())
    dropped_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField(null=True)
    keep_files = models.BooleanField(db_default=False, help_text="Expiry deletes only this row.")

    objects = TableQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["warehouse", "namespace", "name"],
                condition=Q(state__in=[State.RESERVED, State.LIVE, State.MOVED]),
                name="catalog_table_name_once",
            ),
            models.CheckConstraint(
                condition=Q(state=State.LIVE, expires_at=None)
                | Q(
                    state__in=[State.RESERVED, State.MOVED, State.PURGING], expires_at__isnull=False
                )
                | Q(state=State.DROPPED, expires_at__isnull=False, dropped_at__isnull=False),
                name="catalog_table_expires_unless_live",
            ),
        ]
        indexes = [
            models.Index(fields=["warehouse", "namespace", "name"], name="catalog_table_name"),
            models.Index(
                fields=["expires_at"],
                condition=Q(expires_at__isnull=False),
                name="catalog_table_expiry",
            ),
        ]

    def __str__(self) -> str:
        return ".".join([*self.namespace, self.name])

    @property
    def occupant(self) -> Occupant:
        ref = TableRef(self.warehouse_id, tuple(self.namespace), self.name)
        dropped, moved = self.state == State.DROPPED, self.state == State.MOVED
        return Occupant(ref, self.uuid, self.location, self.metadata_location, dropped, moved)
