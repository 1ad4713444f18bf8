"""Decisions, their comments and runs of guards, and the rows that a decision has set aside."""

from functools import cached_property

import pgtrigger
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models import F, Q
from django.utils.translation import gettext_lazy as _

from governance.models.access import Principal
from governance.models.base import (
    LOOSE,
    Base,
    Clock,
    Identified,
    MessageField,
    MessageJSONField,
    append_only,
)
from governance.models.datasets import Dataset

PROPOSAL = ["kind", "params", "title", "reason", "guards", "preview", "proposer", "proposed_at"]


class Decision(Identified):
    class State(models.TextChoices):
        PENDING = "pending", _("Pending")
        SCHEDULED = "scheduled", _("Scheduled")
        APPLYING = "applying", _("Applying")
        APPLIED = "applied", _("Applied")
        FAILED = "failed", _("Failed")
        REJECTED = "rejected", _("Rejected")
        CANCELLED = "cancelled", _("Cancelled")
        STALE = "stale", _("Stale")

    class Waiver(models.TextChoices):
        """Why no second owner was needed."""

        ONLY_OWNER = "only-owner", _("The proposer was the only active owner")
        HARMLESS = "harmless", _("A stop or a rollback that exposes nothing")

    WAITING = (State.PENDING, State.SCHEDULED)
    OPEN = (*WAITING, State.APPLYING)

    kind = models.TextField(_("kind"))
    params = models.JSONField()
    title = MessageField(_("title"))
    reason = models.TextField(_("reason"))
    guards = MessageJSONField()
    preview = MessageJSONField()
    proposer = models.ForeignKey(
        Principal, models.PROTECT, verbose_name=_("proposer"), related_name="+"
    )
    proposed_at = models.DateTimeField(_("proposed at"), db_default=Clock())
    undoes = models.ForeignKey(
        "self", models.PROTECT, verbose_name=_("undoes"), null=True, related_name="undone_by"
    )

    state = models.TextField(_("state"), choices=State, default=State.PENDING, db_index=True)
    decider = models.ForeignKey(
        Principal, models.PROTECT, verbose_name=_("decider"), null=True, related_name="+"
    )
    decided_at = models.DateTimeField(_("decided at"), null=True)
    waiver = models.TextField(_("waiver"), choices=Waiver, blank=True)
    scheduled_for = models.DateTimeField(_("scheduled for"), null=True)
    applied_at = models.DateTimeField(_("applied at"), null=True)
    outages = models.PositiveIntegerField(db_default=0, default=0)
    resume_at = models.DateTimeField(null=True, help_text="When it goes on after a pause.")
    reviewed_at = models.DateTimeField(
        db_default=Clock(), help_text="When Carbon last looked whether it has gone stale."
    )
    latest_guards = MessageJSONField(null=True, help_text="As a review found them.")
    guards_at = models.DateTimeField(null=True, help_text="When that review was.")
    note = MessageField(_("note"), blank=True, help_text="Why it waits, or ended as it did.")
    outcome = models.JSONField(default=dict, encoder=DjangoJSONEncoder)

    # True of a copy for a reader whom a policy binds. See `bound_readers`.
    is_withheld = False

    class Meta:
        verbose_name, verbose_name_plural = _("decision"), _("decisions")
        constraints = [
            models.CheckConstraint(
                name="approved_by_another_or_waived",
                condition=~Q(state__in=["scheduled", "applying", "applied"])
                | (Q(decider__isnull=False) & (~Q(decider=F("proposer")) | ~Q(waiver=""))),
            )
        ]
        triggers = [
            pgtrigger.ReadOnly(name="proposal_is_immutable", fields=[*PROPOSAL, "undoes"]),
            pgtrigger.Protect(name="never_deleted", operation=pgtrigger.Delete),
            pgtrigger.Protect(
                name="ended_is_final",
                operation=pgtrigger.Update,
                condition=~pgtrigger.Q(old__state__in=["pending", "scheduled", "applying"]),
            ),
        ]

    def __str__(self) -> str:
        return self.title

    @cached_property
    def harmless(self) -> bool:
        """Whether the preview says so. A list annotates it, and so need not load the preview."""
        return bool(self.preview["harmless"])


class GuardRun(Identified):
    """Heavy guards that the worker runs for a request: of a preview, or of an approval."""

    kind = models.TextField()
    params = models.JSONField()
    # No constraints: checking one would wait for a transaction that has locked the other row.
    requester = models.ForeignKey(Principal, related_name="+", **LOOSE)
    decision = models.ForeignKey(Decision, null=True, related_name="guard_runs", **LOOSE)
    at = models.DateTimeField(null=True, help_text="When the approval is for, if not for now.")
    requested_at = models.DateTimeField(db_default=Clock())
    attempts = models.PositiveSmallIntegerField(default=0)
    done = models.PositiveIntegerField(default=0)
    total = models.PositiveIntegerField(default=0)
    finished_at = models.DateTimeField(null=True)
    plan = MessageJSONField(null=True)
    refusal = MessageJSONField(null=True)


class Comment(Identified):
    decision = models.ForeignKey(
        Decision, models.PROTECT, verbose_name=_("decision"), related_name="comments"
    )
    author = models.ForeignKey(
        Principal, models.PROTECT, verbose_name=_("author"), related_name="+"
    )
    text = models.TextField(_("text"))
    at = models.DateTimeField(_("time"), db_default=Clock())

    class Meta:
        verbose_name, verbose_name_plural = _("comment"), _("comments")
        ordering = ["at"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"{self.author} on {self.decision}"


class QuarantinedRow(Base):
    """A row taken out of `dataset_rows` by a decision, exactly as it was."""

    id = models.UUIDField(primary_key=True)
    decision = models.ForeignKey(Decision, models.PROTECT, related_name="quarantined_rows")
    dataset = models.ForeignKey(Dataset, related_name="+", **LOOSE)
    verdict = models.TextField()
    transaction_id = models.UUIDField(null=True)
    position = models.BigIntegerField()
    data = models.JSONField()
    # On an attached estate, every column of the application's row, as text.
    original = models.JSONField(null=True)
