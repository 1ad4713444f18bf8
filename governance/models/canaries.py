"""Canaries, and the observed reads and replays that they are judged on."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.models.access import Principal
from governance.models.base import LOOSE, Base, Clock, Identified, MessageField
from governance.models.census import Census
from governance.models.datasets import Dataset, Substrate
from governance.models.decisions import Decision
from storage import messages


class Observation(models.Model):
    """One read through a port. The door or the application records it, and the worker judges it."""

    class Outcome(models.TextChoices):
        UNJUDGED = "unjudged", _("Unjudged")
        AGREES = "agrees", _("Both routes agree")
        FIXES = "mends", _("The column fixes an exposed pair")
        MATCH = "match", _("Both sides hold the same rows")
        LAGS = "lags", _("The mirror lags, so its sides were not compared")
        MISMATCH = "mismatch", _("The sides differ")
        DISCREPANCY = "discrepancy", _("The column disagrees with the seal or the table")
        ERROR = "error", _("Error")

    class Source(models.TextChoices):
        TRAFFIC = "traffic", _("Traffic")
        REPLAY = "replay", _("Replay")
        APPLICATION = "application", _("Application")

    at = models.DateTimeField(db_default=Clock(), db_index=True)
    port = models.TextField()
    dataset = models.ForeignKey(Dataset, related_name="+", **LOOSE)
    source = models.TextField(choices=Source)
    authority = models.TextField()
    shadowed = models.BooleanField()
    served_from = models.TextField(choices=Substrate, blank=True)
    by_column = models.TextField(choices=Substrate, help_text="Where the column would send it.")
    postgres_seconds = models.FloatField(null=True)
    iceberg_seconds = models.FloatField(null=True)
    outcome = models.TextField(choices=Outcome, default=Outcome.UNJUDGED)
    detail = MessageField(blank=True)
    # Of a read that the application made by itself.
    reporter = models.ForeignKey(
        Principal, models.PROTECT, null=True, related_name="+", db_index=False
    )
    reported_id = models.UUIDField(null=True)
    sides_agreed = models.BooleanField(null=True, help_text="Null unless it compared them.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="reported_once",
                fields=["reporter", "reported_id"],
                condition=Q(reported_id__isnull=False),
            )
        ]
        indexes = [
            models.Index(name="observations_of_port", fields=["port", "at"]),
            models.Index(name="unjudged", fields=["id"], condition=Q(outcome="unjudged")),
        ]

    def __str__(self) -> str:
        return f"{self.port}: {self.outcome}"


class Replay(Identified):
    """Real reads of a port's datasets, for evidence where traffic is thin."""

    port = models.TextField()
    state = models.TextField(choices=Census.State, default=Census.State.QUEUED, db_index=True)
    requester = models.ForeignKey(Principal, models.PROTECT, related_name="+")
    requested_at = models.DateTimeField(db_default=Clock())
    finished_at = models.DateTimeField(null=True)
    planned = models.PositiveIntegerField(default=0)
    reads = models.PositiveIntegerField(default=0)
    errors = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return messages._("Replay of {port}").format(port=self.port)


class Canary(Identified):
    class Moves(models.TextChoices):
        AUTHORITY = "authority", _("Authority")
        MODE = "mode", _("Mode")

    class State(models.TextChoices):
        RUNNING = "running", _("Running")
        PASSED = "passed", _("Passed")
        HELD = "held", _("Held")
        ROLLED_BACK = "rolled-back", _("Rolled back")
        STOPPED = "stopped", _("Stopped")

    class Verdict(models.TextChoices):
        PASS = "pass", _("Pass")
        FAIL = "fail", _("Fail")
        INCONCLUSIVE = "inconclusive", _("Inconclusive")

    port = models.TextField()
    moves = models.TextField(choices=Moves)
    decision = models.ForeignKey(Decision, models.PROTECT, related_name="canaries")
    steps = ArrayField(models.PositiveSmallIntegerField())
    share = models.PositiveSmallIntegerField(help_text="The step that it is at, in per cent.")
    state = models.TextField(choices=State, default=State.RUNNING)
    verdict = models.TextField(choices=Verdict, default=Verdict.INCONCLUSIVE)
    because = MessageField(blank=True)
    samples = models.JSONField(default=dict, db_default={}, help_text="Its counts, by step.")
    started_at = models.DateTimeField(db_default=Clock())
    stepped_at = models.DateTimeField(db_default=Clock())

    class Meta:
        verbose_name_plural = "canaries"
        constraints = [
            models.UniqueConstraint(
                name="one_canary", fields=["port"], condition=Q(state="running")
            )
        ]

    def __str__(self) -> str:
        moves = messages._(self.moves)
        return messages._("{moves} canary of {port}").format(moves=moves, port=self.port)


class MovedMirror(Base):
    """A mirror whose flag for a port was set by a mode canary, which may therefore unset it."""

    port = models.TextField()
    dataset = models.ForeignKey(Dataset, related_name="+", **LOOSE)

    class Meta:
        constraints = [models.UniqueConstraint(name="moved_once", fields=["port", "dataset"])]
