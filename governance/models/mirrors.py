"""Sync requests, and the state from which a mirror is copied incrementally."""

from django.db import models

from governance.models.base import LOOSE, Base, Clock
from governance.models.datasets import Dataset


class SyncRequest(Base):
    """Says that a sync is Carbon's to run, and to run again if its worker dies."""

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="+", **LOOSE)
    requested_at = models.DateTimeField(db_default=Clock())
    not_before = models.DateTimeField(db_default=Clock())
    # Only a request that an earlier release stored has this.
    recopy_asked_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)


class Mirror(Base):
    """How Carbon's last verified sync left the table. An incremental sync starts here."""

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="mirror", **LOOSE)
    snapshot_id = models.BigIntegerField(null=True)
    method = models.TextField()
    rows_copied = models.BigIntegerField()
    synced_at = models.DateTimeField()


class DeletedKey(Base):
    """The identity of a PostgreSQL row that a write deleted, kept until a sync has copied that."""

    dataset = models.ForeignKey(Dataset, related_name="+", **LOOSE)
    transaction_id = models.UUIDField()
    key = models.JSONField()
