"""What milestones are measured from, and their figures over time."""

from django.db import connection, models

from governance.models.access import Principal
from governance.models.base import LOOSE, Base, Clock, Identified
from governance.models.datasets import Dataset


class InheritedDataset(Base):
    """A dataset that was there when Carbon took over. Any writer can set `created_at`."""

    dataset = models.OneToOneField(Dataset, primary_key=True, related_name="inherited", **LOOSE)

    @classmethod
    def note_all(cls) -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {cls._meta.db_table} (dataset_id) SELECT id FROM datasets")


class RatchetReport(Identified):
    """The counts of one run of `carbon ratchet`."""

    repository = models.TextField()
    reporter = models.ForeignKey(Principal, models.PROTECT, related_name="+")
    at = models.DateTimeField(db_default=Clock())
    holds = models.BooleanField()
    files = models.PositiveIntegerField()
    counts = models.JSONField(help_text="Offending places, by ratchet.")

    class Meta:
        indexes = [models.Index(name="latest_report", fields=["repository", "-at"])]

    def __str__(self) -> str:
        return self.repository


class Measurement(Identified):
    """Every milestone's figure at one moment: a census, or an upload of ratchet counts."""

    at = models.DateTimeField(db_default=Clock(), db_index=True)
    figures = models.JSONField(help_text="By milestone: its value and its total; null if unknown.")

    def __str__(self) -> str:
        return f"Measurement of {self.at:%Y-%m-%d %H:%M:%S}"
