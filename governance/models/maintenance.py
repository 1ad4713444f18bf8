"""Files that are being relocated, purged or expired, and the runs of retention."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.models.access import Principal
from governance.models.base import LOOSE, Base, Clock, Identified
from governance.models.census import Census
from governance.models.datasets import Dataset
from governance.models.decisions import Decision
from governance.models.tenants import Workspace
from storage import messages


class RelocatedTenant(Base):
    """Says that a tenant's births go to its own warehouse, though it may not be dedicated yet."""

    workspace = models.OneToOneField(Workspace, primary_key=True, related_name="relocated", **LOOSE)
    started_at = models.DateTimeField(db_default=Clock())


class Relocation(Identified):
    """A move under way. Recorded before the first byte is copied, and deleted once it is bound."""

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


class PurgedObject(Identified):
    """An object chosen for a purge. Recorded before it is touched, and kept with its outcome."""

    class Reason(models.TextChoices):
        ORPHAN = "orphan-object", _("Orphan")
        UNREFERENCED = "unreferenced-file", _("Unreferenced")
        FORMER = "former-location", _("Former")

    class State(models.TextChoices):
        CHOSEN = "chosen", _("Chosen")
        SPARED = "spared", _("Spared")
        QUARANTINED = "quarantined", _("Quarantined")
        RESTORED = "restored", _("Restored")
        DELETED = "deleted", _("Deleted")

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


class ExpiredFile(Base):
    """A file to delete. Recorded before the commit that expires it, so that no crash leaves it."""

    table = models.TextField(db_index=True)
    location = models.TextField(unique=True)
    expired_at = models.DateTimeField()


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
        return messages._("Retention of {at:%Y-%m-%d %H:%M:%S}").format(at=self.requested_at)
