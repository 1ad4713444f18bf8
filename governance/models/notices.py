"""Notices to owners, and their delivery to each destination."""

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.models.base import Clock, Identified, MessageField


class Notice(Identified):
    """One event to tell. Its id is the same at every destination and in every attempt."""

    class Kind(models.TextChoices):
        DECISION_WAITING = "decision.waiting"
        CANARY_FAILED = "canary.failed"
        FINDINGS_OPENED = "findings.opened"
        CENSUS_OVERDUE = "census.overdue"
        TEST = "notice.test"

    kind = models.TextField(choices=Kind)
    about = models.TextField(help_text="Identifies the event, so that it is told once.")
    title = MessageField()
    text = MessageField()
    path = models.TextField(help_text="The console's page for it.")
    data = models.JSONField(default=dict, encoder=DjangoJSONEncoder)
    at = models.DateTimeField(db_default=Clock(), db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="told_once", fields=["kind", "about"])]

    def __str__(self) -> str:
        return self.title


class Delivery(Identified):
    class State(models.TextChoices):
        PENDING = "pending", _("Pending")
        SENT = "sent", _("Sent")
        FAILED = "failed", _("Failed")

    notice = models.ForeignKey(Notice, models.CASCADE, related_name="deliveries")
    destination = models.TextField(help_text="Its name. The address stays in the settings.")
    state = models.TextField(choices=State, default=State.PENDING)
    attempts = models.PositiveSmallIntegerField(default=0)
    attempted_at = models.DateTimeField(null=True)
    not_before = models.DateTimeField(db_default=Clock())
    error = MessageField(blank=True, help_text="Why the last attempt failed.")

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(name="unsent", fields=["state", "not_before"], condition=~Q(state="sent"))
        ]

    def __str__(self) -> str:
        return f"{self.notice} to {self.destination}"
