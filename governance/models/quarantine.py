"""Bytes on their way out of the bucket: by an owner's purge, or by a table's retention."""

from django.db import models
from django.db.models import Q

from governance.models.access import Principal
from governance.models.base import Clock, Identified
from governance.models.census import Census
from governance.models.decisions import Decision


class PurgedObject(Identified):
    """Recorded before it is touched, and kept as the record of what became of it."""

    class Reason(models.TextChoices):
        ORPHAN = "orphan-object"
        UNREFERENCED = "unreferenced-file"
        FORMER = "former-location"

    class State(models.TextChoices):
        CHOSEN = "chosen"
        SPARED = "spared"
        QUARANTINED = "quarantined"
        RESTORED = "restored"
        DELETED = "deleted"

    decision = models.ForeignKey(Decision, models.PROTECT, related_name="purged_objects")
    reason = models.TextField(choices=Reason)
    location = models.TextField()
    folder = models.TextField()
    table = models.TextField(blank=True, help_text="The location of the live table that held it.")
    size = models.BigIntegerField()
    modified_at = models.DateTimeField()

    state = models.TextField(choices=State, default=State.CHOSEN)
    note = models.TextField(blank=True)
    changed_at = models.DateTimeField(db_default=Clock())
    kept_until = models.DateTimeField(help_text="It cannot be deleted before this.")
    unreached_from = models.TextField(blank=True, help_text="The metadata file last looked at.")

    class Meta:
        indexes = [
            models.Index(
                name="unsettled_purges",
                fields=["state", "folder", "unreached_from"],
                condition=Q(state__in=["chosen", "quarantined"]),
            ),
            models.Index(name="purged_in_order", fields=["decision", "state", "table", "location"]),
        ]

    def __str__(self) -> str:
        return self.location


class ExpiredFile(models.Model):
    """Recorded before the commit that lets go of it, so that no crash leaves it behind."""

    table = models.TextField(db_index=True)
    location = models.TextField(unique=True)
    expired_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.location


class RetentionRun(Identified):
    state = models.TextField(choices=Census.State, default=Census.State.QUEUED)
    requester = models.ForeignKey(Principal, models.PROTECT, null=True, related_name="+")
    requested_at = models.DateTimeField(db_default=Clock())
    started_at = models.DateTimeField(null=True, db_index=True)
    finished_at = models.DateTimeField(null=True)
    figures = models.JSONField(default=dict)
    left_alone = models.JSONField(default=dict, help_text="Why, by the table's location.")
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Retention of {self.requested_at:%Y-%m-%d %H:%M:%S}"
