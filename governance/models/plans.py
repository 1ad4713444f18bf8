"""An approved plan while it runs, and the decision that each of its steps became."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.models.base import Base, Clock, MessageField
from governance.models.decisions import Decision


class PlanRun(Base):
    """Its decision holds the steps, as they were reviewed, and who proposed and approved them."""

    class State(models.TextChoices):
        RUNNING = "running", _("Running")
        DONE = "done", _("Done")
        STOPPED = "stopped", _("Stopped")
        CANCELLED = "cancelled", _("Cancelled")

    decision = models.OneToOneField(Decision, models.PROTECT, primary_key=True, related_name="run")
    state = models.TextField(choices=State, default=State.RUNNING)
    note = MessageField(blank=True, help_text="What it waits for, or why it ended early.")
    started_at = models.DateTimeField(db_default=Clock())
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(name="one_plan", fields=["state"], condition=Q(state="running"))
        ]


class PlanStep(Base):
    run = models.ForeignKey(PlanRun, models.CASCADE, related_name="steps", db_index=False)
    number = models.PositiveSmallIntegerField(help_text="From 1.")
    decision = models.OneToOneField(Decision, models.PROTECT, null=True, related_name="step")
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(name="one_step", fields=["run", "number"])]

    @property
    def state(self) -> str:
        if self.finished_at:
            return "done"
        return self.run.state if self.started_at else "later"
