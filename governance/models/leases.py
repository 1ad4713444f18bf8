"""Standing requests for credentials, which the worker keeps fresh for a long-running service."""

from datetime import timedelta

from django.db import models
from django.db.models import Q

from governance.models.access import Principal, Privilege
from governance.models.base import LOOSE, Clock, Identified
from governance.models.datasets import Dataset


class Lease(Identified):
    LONGEST = timedelta(days=30)
    MAX_OBJECTS = 100

    class Ending(models.TextChoices):
        RELEASED = "released", "its holder ended it"
        EXPIRED = "expired", "its end date passed"
        REVOKED = "revoked", "its holder, a grant or one of its objects is gone"

    holder = models.ForeignKey(Principal, models.CASCADE, related_name="leases")
    privilege = models.TextField(choices=Privilege)
    created_at = models.DateTimeField(db_default=Clock())
    ends_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    ending = models.TextField(choices=Ending, blank=True)

    class Meta:
        indexes = [models.Index(name="live_leases", fields=["ends_at"], condition=Q(ended_at=None))]

    def __str__(self) -> str:
        return f"{self.privilege} for {self.holder}"


class LeasedObject(models.Model):
    lease = models.ForeignKey(Lease, models.CASCADE, related_name="leased")
    dataset = models.ForeignKey(Dataset, related_name="+", **LOOSE)
    ciphertext = models.TextField(blank=True, help_text="The waiting credential, encrypted.")
    expires_at = models.DateTimeField(null=True)
    renew_at = models.DateTimeField(db_default=Clock())
    problem = models.TextField(blank=True, help_text="Why the last renewal failed.")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(name="leased_once", fields=["lease", "dataset"])]

    def __str__(self) -> str:
        return str(self.dataset_id)
