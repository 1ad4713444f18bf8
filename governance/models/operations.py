"""Heartbeats of the installation's processes, and its restores from a backup."""

from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.db.models import F, Q

from governance.models.base import Base, Clock, Identified
from storage import messages


class Heartbeat(Base):
    """The last sign of life from any process that plays this part."""

    class Of(models.TextChoices):
        WORKER = "worker", "A worker is connected to the broker"
        SCHEDULER = "scheduler", "The scheduler has handed a tick to the broker"
        TICK = "tick", "A worker has run a tick"
        HOUSEKEEPING = "housekeeping", "No record was left past its retention"

    EVERY = timedelta(seconds=10)
    SILENT_AFTER = timedelta(minutes=1)

    of = models.TextField(primary_key=True, choices=Of)
    at = models.DateTimeField(db_default=Clock())

    @classmethod
    def ages(cls) -> dict[str, timedelta]:
        """Returns each heartbeat's age by the database's clock. One never heard is absent."""
        return dict(cls.objects.annotate(age=Clock() - F("at")).values_list("of", "age"))

    @classmethod
    def silent(cls) -> dict[str, timedelta | None]:
        """Returns the silent parts' ages, or None if never heard. The tick is blamed last."""
        ages = cls.ages()

        def among(*parts: str) -> dict[str, timedelta | None]:
            heard = {str(part): ages.get(part) for part in parts}
            return {p: age for p, age in heard.items() if age is None or age > cls.SILENT_AFTER}

        return among(cls.Of.WORKER, cls.Of.SCHEDULER) or among(cls.Of.TICK)


class RestoreQuerySet(models.QuerySet["Restore"]):
    def unsettled(self) -> Self:
        return self.filter(settled_at=None).order_by("knows_until")

    def may_hide_outcome(self, started_at: datetime) -> bool:
        """Whether work that looks abandoned may have been finished after a backup was taken."""
        return self.filter(Q(settled_at=None) | Q(at__gt=started_at)).exists()


class Restore(Identified):
    """The database went back in time, and the bucket may not have.

    Until an owner settles it, what looks like garbage may be the only copy of later writes.
    """

    at = models.DateTimeField(db_default=Clock())
    knows_until = models.DateTimeField(help_text="The last sign of activity in the backup.")
    settled_at = models.DateTimeField(null=True)

    objects = RestoreQuerySet.as_manager()

    def __str__(self) -> str:
        return messages._("Restore of {at:%Y-%m-%d %H:%M:%S}").format(at=self.at)
