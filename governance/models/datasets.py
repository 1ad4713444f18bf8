"""Estate tables that hold a dataset, its PostgreSQL rows and the history of its writes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

from django.db import models
from django.db.models import Exists, F, OuterRef, Q, Subquery
from django.db.models.fields.json import KT
from django.db.models.functions import Now

from governance.models.base import LOOSE, Clock, Identified
from governance.models.tenants import Project, ProjectFile, Schema

if TYPE_CHECKING:
    from django.db.models.expressions import Combinable

SEAL = "iceberg_native"


class Substrate(models.TextChoices):
    POSTGRES = "postgres", "postgres"
    ICEBERG = "iceberg", "iceberg"
    S3 = "s3", "s3"
    SUPABASE_STORAGE = "supabase_storage", "supabase_storage"


class Tier(models.TextChoices):
    """Lowest first."""

    BRONZE = "bronze"
    SILVER = "silver"
    GOLD = "gold"


@dataclass(frozen=True)
class Provenance:
    producer: str
    sources: tuple[UUID, ...] = ()
    upstream: tuple[UUID, ...] = ()

    @classmethod
    def read(cls, metadata: Any) -> Self | None:
        """None where nothing usable was recorded: other writers own this JSON too."""
        try:
            recorded = metadata["provenance"]
            sources = tuple(map(UUID, recorded.get("sourceDatasetIds", ())))
            upstream = tuple(map(UUID, recorded.get("upstream", ())))
            return cls(str(recorded.get("producer", "unknown")), sources, upstream or sources)
        except (AttributeError, KeyError, TypeError, ValueError):
            return None

    def as_metadata(self) -> dict[str, Any]:
        return {
            "provenance": {
                "producer": self.producer,
                "sourceDatasetIds": [str(source) for source in self.sources],
                "upstream": [str(source) for source in self.upstream],
            }
        }


class DatasetQuerySet(models.QuerySet["Dataset"]):
    def live(self) -> Self:
        return self.exclude(status=Dataset.Status.DELETED)

    def tables(self) -> Self:
        """Those with rows that Carbon reads and writes."""
        substrates = (Substrate.POSTGRES, Substrate.ICEBERG)
        return self.live().filter(kind=Dataset.Kind.TABLE, storage_backend__in=substrates)

    def placed(self) -> Self:
        """With all that is needed to name, locate and authorize each one."""
        return self.select_related("project__workspace", "schema__catalog", "binding")

    def with_seal(self) -> Self:
        latest = DatasetTransaction.objects.filter(
            dataset=OuterRef("pk"), status=DatasetTransaction.Status.COMMITTED
        ).order_by("-committed_at", "-id")
        return self.annotate(
            latest_transaction_id=Subquery(latest.values("id")[:1]),
            sink=Subquery(latest.annotate(sink=KT("metadata__sink")).values("sink")[:1]),
        )

    def natives(self) -> Self:
        """Of those loaded `with_seal`."""
        # An index says which were ever sealed, so only theirs is the latest write looked up.
        sealed = DatasetTransaction.objects.alias(sink=KT("metadata__sink")).filter(
            dataset=OuterRef("pk"), sink=SEAL
        )
        return self.filter(Q(storage_backend=Substrate.ICEBERG) | Q(Exists(sealed), sink=SEAL))

    def with_oracle(self) -> Self:
        """The seal, and what the sync log claims. An older success does not count as caught up."""
        succeeded = SyncLog.objects.filter(status=SyncLog.Status.SUCCEEDED)
        newest = succeeded.filter(dataset=OuterRef("pk")).order_by(
            F("finished_at").desc(nulls_last=True)
        )
        claims: dict[str, Combinable] = {
            "caught_up": Exists(succeeded.filter(transaction=OuterRef("latest_transaction_id"))),
            "claims_identity": Subquery(newest.values("has_identity")[:1]),
        }
        return self.with_seal().annotate(**claims)


class Dataset(Identified):
    class Kind(models.TextChoices):
        TABLE = "table"
        VIEW = "view"
        VOLUME = "volume"

    class Status(models.TextChoices):
        ACTIVE = "active"
        DELETED = "deleted"

    project = models.ForeignKey(Project, related_name="datasets", **LOOSE)
    file = models.ForeignKey(
        ProjectFile, null=True, related_name="+", verbose_name="satellite", **LOOSE
    )
    schema = models.ForeignKey(Schema, null=True, related_name="datasets", **LOOSE)
    name = models.TextField()
    kind = models.TextField(choices=Kind, db_default=Kind.TABLE)
    tier = models.TextField(choices=Tier, null=True)  # noqa: DJ001 - the estate's own column
    shape = models.JSONField(db_column="schema", null=True)
    view_definition = models.TextField(null=True)  # noqa: DJ001 - the estate's own column
    metadata = models.JSONField(db_default={})
    row_count = models.BigIntegerField(null=True)
    size_bytes = models.BigIntegerField(null=True)
    status = models.TextField(choices=Status, db_default=Status.ACTIVE)
    storage_backend = models.TextField("substrate", choices=Substrate, db_default="postgres")
    created_at = models.DateTimeField(db_default=Now())

    objects = DatasetQuerySet.as_manager()

    if TYPE_CHECKING:  # Set by `with_seal` and `with_oracle`.
        latest_transaction_id: UUID | None
        sink: str | None
        caught_up: bool
        claims_identity: bool | None

    class Meta:
        managed = False
        db_table = "datasets"

    def __str__(self) -> str:
        return self.name

    @property
    def workspace_id(self) -> UUID:
        return self.project.workspace_id

    @property
    def handle(self) -> str:
        """A name that tells it from its namesakes in other schemas."""
        return f"{self.name} ({self.id.hex[:8]})"

    def written_since_loaded(self) -> bool:
        now = Dataset.objects.with_seal().filter(id=self.id).first()
        return now is None or now.latest_transaction_id != self.latest_transaction_id

    @property
    def sealed(self) -> bool:
        return self.sink == SEAL

    @property
    def native(self) -> bool:
        return self.storage_backend == Substrate.ICEBERG or self.sealed

    @property
    def provenance(self) -> Provenance | None:
        own = Provenance.read(self.metadata)
        return own or (Provenance.read(self.file.metadata) if self.file else None)


class DatasetTransaction(Identified):
    class Status(models.TextChoices):
        OPEN = "open"
        COMMITTED = "committed"
        ABORTED = "aborted"

    dataset = models.ForeignKey(Dataset, related_name="transactions", **LOOSE)
    status = models.TextField(choices=Status)
    committed_at = models.DateTimeField(null=True)
    metadata = models.JSONField(db_default={})
    created_at = models.DateTimeField(db_default=Clock())

    class Meta:
        managed = False
        db_table = "dataset_transactions"
        verbose_name = "transaction"

    def __str__(self) -> str:
        return str(self.id)


class DatasetRow(Identified):
    dataset = models.ForeignKey(Dataset, related_name="rows", **LOOSE)
    transaction = models.ForeignKey(DatasetTransaction, null=True, related_name="rows", **LOOSE)
    position = models.BigIntegerField()
    data = models.JSONField()

    class Meta:
        managed = False
        db_table = "dataset_rows"

    def __str__(self) -> str:
        return str(self.id)


class SyncLog(Identified):
    class Status(models.TextChoices):
        PENDING = "pending"
        SUCCEEDED = "succeeded"
        FAILED = "failed"

    dataset = models.ForeignKey(Dataset, related_name="syncs", **LOOSE)
    transaction = models.ForeignKey(DatasetTransaction, related_name="syncs", **LOOSE)
    status = models.TextField(choices=Status)
    has_identity = models.BooleanField(db_default=False)
    error = models.TextField(null=True)  # noqa: DJ001 - the estate's own column
    started_at = models.DateTimeField(db_default=Clock())
    finished_at = models.DateTimeField(null=True)

    class Meta:
        managed = False
        db_table = "iceberg_sync_log"
        verbose_name = "sync"

    def __str__(self) -> str:
        return str(self.id)
