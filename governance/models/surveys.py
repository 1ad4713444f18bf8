"""A census's work in progress, what it remembers for the next, and the figures that it leaves."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from governance.models.base import LOOSE
from governance.models.census import Census, Finding
from governance.models.datasets import Dataset
from governance.models.tenants import Workspace


class CensusPart(models.Model):
    """A share of a running census. Whoever holds its lock is working on it."""

    class Scope(models.TextChoices):
        TABLES = "tables"
        ESTATE = "estate"
        PREFIX = "prefix"

    census = models.ForeignKey(Census, models.CASCADE, related_name="parts")
    scope = models.TextField(choices=Scope)
    share = models.JSONField()
    attempts = models.PositiveSmallIntegerField(default=0)
    result = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"{self.scope} {self.pk}"


class Manifest(models.Model):
    """What a manifest or a manifest list names. Neither ever changes, so each is read once."""

    table = models.TextField(help_text="The location of the table that it was read for.")
    location = models.TextField()
    files = ArrayField(models.TextField())
    borrowed = ArrayField(models.TextField(), help_text="Files outside the table's location.")
    data_files = models.BigIntegerField()
    data_bytes = models.BigIntegerField()
    used_at = models.DateTimeField(db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_manifest", fields=["location", "table"])]
        indexes = [models.Index(name="borrowers", fields=["id"], condition=~Q(borrowed=[]))]

    def __str__(self) -> str:
        return self.location


class RowCheck(models.Model):
    """What a check saw in a dataset's rows. It stands until either side changes."""

    dataset = models.ForeignKey(Dataset, related_name="+", db_index=False, **LOOSE)
    kind = models.TextField()
    basis = models.TextField()
    sighting = models.JSONField(null=True)
    checked_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(name="one_row_check", fields=["dataset", "kind"])]

    def __str__(self) -> str:
        return f"{self.kind}: {self.dataset_id}"


class FindingChange(models.Model):
    census = models.ForeignKey(Census, models.CASCADE, related_name="changes")
    finding = models.ForeignKey(Finding, models.CASCADE, related_name="changes")
    opened = models.BooleanField(help_text="Otherwise closed.")

    def __str__(self) -> str:
        return f"{'opened' if self.opened else 'closed'} {self.finding_id}"


class Usage(models.Model):
    """What the bucket, a prefix, a tenant or a table held at one census. Null is unknown."""

    class Level(models.TextChoices):
        BUCKET = "bucket"
        PREFIX = "prefix"
        TENANT = "tenant"
        TABLE = "table"

    census = models.ForeignKey(Census, models.CASCADE, related_name="usage", db_index=False)
    level = models.TextField(choices=Level)
    key = models.TextField(help_text="Identifies the subject from one census to the next.")
    name = models.TextField()
    prefix = models.TextField(blank=True, help_text="That of the warehouse which holds a table.")
    workspace = models.ForeignKey(Workspace, null=True, related_name="+", db_index=False, **LOOSE)
    dataset = models.ForeignKey(Dataset, null=True, related_name="+", **LOOSE)

    total_objects = models.BigIntegerField()
    total_bytes = models.BigIntegerField()
    data_objects = models.BigIntegerField()
    data_bytes = models.BigIntegerField()
    metadata_objects = models.BigIntegerField()
    metadata_bytes = models.BigIntegerField()
    orphan_objects = models.BigIntegerField()
    orphan_bytes = models.BigIntegerField()

    tables = models.IntegerField(default=0)
    manifests = models.BigIntegerField(null=True)
    snapshots = models.FloatField(null=True, help_text="Of several tables, the median.")
    scan_files = models.BigIntegerField(null=True, help_text="The current snapshots' data files.")
    scan_bytes = models.BigIntegerField(null=True)
    target_file_bytes = models.BigIntegerField(
        null=True, help_text="Of several tables, the median of those that declare one."
    )

    class Meta:
        constraints = [models.UniqueConstraint(name="one_usage", fields=["census", "level", "key"])]
        indexes = [models.Index(name="usage_over_time", fields=["level", "key"])]

    def __str__(self) -> str:
        return f"{self.level} {self.name}"

    @property
    def mean_file_bytes(self) -> int | None:
        return (self.scan_bytes or 0) // self.scan_files if self.scan_files else None
