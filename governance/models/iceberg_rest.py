"""Nested namespaces, staged tables, view metadata and drops: what the estate has no place for."""

from datetime import timedelta

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from governance.models.access import Principal
from governance.models.base import LOOSE, Base, Clock, Identified
from governance.models.births import NamesTable
from governance.models.datasets import Dataset
from governance.models.tenants import Catalog, Schema


class Namespace(Base):
    """A schema's place among nested ones. Its name in the estate is its levels, joined by dots.

    A schema without this row is a namespace of one level and no properties.
    """

    schema = models.OneToOneField(Schema, primary_key=True, related_name="namespace", **LOOSE)
    levels = ArrayField(models.TextField())
    ancestors = ArrayField(models.UUIDField(), default=list, help_text="Schemas, nearest first.")
    properties = models.JSONField(default=dict)


class StagedTable(NamesTable, Identified):
    """A reserved location that only its creator knows of. Its id will be the dataset's."""

    # The catalog purges the files after a day. The last credential must have expired by then.
    KEPT_FOR = timedelta(hours=12)

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="+")
    schema = models.ForeignKey(Schema, related_name="+", **LOOSE)
    dataset_name = models.TextField()
    table_uuid = models.UUIDField(unique=True)
    location = models.TextField()
    metadata_text = models.TextField()
    expires_at = models.DateTimeField(db_index=True)


class ViewMetadata(Base):
    """A view in Iceberg's format. This row is the truth; the file is a copy, written after it."""

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="view_metadata", **LOOSE)
    location = models.TextField()
    metadata_location = models.TextField()
    text = models.TextField()
    filed = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(name="unfiled_views", fields=["dataset"], condition=Q(filed=False))]


class Drop(Base):
    """A soft delete that can still be undone."""

    KEPT_FOR = timedelta(days=7)

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="drop", **LOOSE)
    actor = models.ForeignKey(Principal, models.PROTECT, related_name="+")
    # Where it was, for when its schema has been dropped since.
    catalog = models.ForeignKey(Catalog, null=True, related_name="+", **LOOSE)
    schema_name = models.TextField(blank=True)
    purge = models.BooleanField(help_text="The bytes go when the drop expires.")
    held = models.BigIntegerField(help_text="Its PostgreSQL rows, or a volume's files.")
    settled = models.BooleanField(default=False, help_text="The catalog has dropped its table.")
    dropped_at = models.DateTimeField(db_default=Clock())
    expires_at = models.DateTimeField(db_index=True)
