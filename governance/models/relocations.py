"""Bytes on their way to another warehouse, and the bytes that they left behind."""

from django.db import models

from governance.models.base import LOOSE, Clock, Identified
from governance.models.datasets import Dataset
from governance.models.decisions import Decision
from governance.models.tenants import Workspace


class RelocatedTenant(models.Model):
    """Says that a tenant's births go to its own warehouse, though it may not be dedicated yet."""

    workspace = models.OneToOneField(Workspace, primary_key=True, related_name="relocated", **LOOSE)
    started_at = models.DateTimeField(db_default=Clock())

    def __str__(self) -> str:
        return str(self.workspace_id)


class Relocation(Identified):
    """Recorded before the first byte is copied, and deleted with the commit of the new binding."""

    decision = models.ForeignKey(Decision, models.PROTECT, related_name="relocations")
    dataset = models.ForeignKey(Dataset, null=True, related_name="+", **LOOSE)
    source_location = models.TextField(unique=True)
    target_warehouse_id = models.UUIDField()
    target_location = models.TextField(unique=True)
    started_at = models.DateTimeField(db_default=Clock())

    def __str__(self) -> str:
        return self.target_location


class FormerLocation(Identified):
    """Where a table, volume or view was. Its bytes are kept until a purge."""

    decision = models.ForeignKey(Decision, models.PROTECT, related_name="former_locations")
    dataset = models.ForeignKey(Dataset, null=True, related_name="former_locations", **LOOSE)
    location = models.TextField(db_index=True)
    moved_to = models.TextField(db_index=True)
    left_at = models.DateTimeField(db_default=Clock())
    copied_through = models.DateTimeField(
        null=True,
        help_text="Set while a volume's old credentials may still write here: what is newer "
        "has yet to be copied, so nothing may be purged.",
    )
    versions = models.JSONField(
        null=True, help_text="Meanwhile, the version of each file here and of its copy."
    )

    def __str__(self) -> str:
        return self.location
