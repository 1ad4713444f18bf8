"""The SQL gateway's history, its comparisons of engines, and each table's engine. Never a row."""

from datetime import timedelta

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.utils.translation import gettext_lazy as _

from governance.models.access import Principal
from governance.models.base import LOOSE, Base, Clock, Identified, MessageField
from governance.models.datasets import Dataset
from governance.models.tenants import Schema, Workspace
from storage import messages


class Query(Identified):
    KEPT_FOR = timedelta(days=30)

    class State(models.TextChoices):
        RUNNING = "running", _("Running")
        SUCCEEDED = "succeeded", _("Succeeded")
        FAILED = "failed", _("Failed")
        CANCELLED = "cancelled", _("Cancelled")

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="+")
    workspace = models.ForeignKey(Workspace, related_name="+", **LOOSE)
    schema = models.ForeignKey(Schema, null=True, related_name="+", db_index=False, **LOOSE)
    sql = models.TextField()
    engine = models.TextField(blank=True)
    datasets = ArrayField(models.UUIDField(), default=list, help_text="The tables that it read.")
    state = models.TextField(choices=State, default=State.RUNNING)
    error = models.TextField(blank=True, help_text="The code alone: a message may quote a row.")
    row_count = models.BigIntegerField(null=True)
    cancel_requested = models.BooleanField(default=False)
    started_at = models.DateTimeField(db_default=Clock(), db_index=True)
    deadline = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "queries"
        indexes = [
            models.Index(name="query_history", fields=["principal", "-started_at"]),
            models.Index(
                name="running_queries", fields=["deadline"], condition=models.Q(state="running")
            ),
        ]

    @property
    def seconds(self) -> float | None:
        return (self.finished_at - self.started_at).total_seconds() if self.finished_at else None


class Equivalence(Identified):
    """One query on the control and on a candidate."""

    class Verdict(models.TextChoices):
        EQUAL = "equal", _("Equal")
        DIFFERENT = "different", _("Different")
        INCONCLUSIVE = "inconclusive", _("Inconclusive")

    principal = models.ForeignKey(Principal, models.PROTECT, related_name="+")
    workspace = models.ForeignKey(Workspace, related_name="+", **LOOSE)
    sql = models.TextField()
    datasets = ArrayField(models.UUIDField())
    control = models.TextField()
    candidate = models.TextField()
    verdict = models.TextField(choices=Verdict)
    because = MessageField()
    control_rows = models.BigIntegerField(null=True)
    candidate_rows = models.BigIntegerField(null=True)
    control_seconds = models.FloatField(null=True)
    candidate_seconds = models.FloatField(null=True)
    at = models.DateTimeField(db_default=Clock())

    class Meta:
        indexes = [GinIndex(name="equivalences_of_dataset", fields=["datasets"])]

    def __str__(self) -> str:
        name = messages._("{candidate} against {control}")
        return name.format(candidate=self.candidate, control=self.control)


class EngineChoice(Base):
    """The engine for a table's SQL, where a decision has moved it from the default."""

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="+", **LOOSE)
    engine = models.TextField()
