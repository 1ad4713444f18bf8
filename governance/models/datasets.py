"""Estate tables that hold a dataset, its PostgreSQL rows and the history of its writes."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

from django.db import models
from django.db.models import Case, Exists, F, OuterRef, Q, Subquery, When
from django.db.models.fields.json import KT
from django.db.models.functions import Coalesce, Greatest, Now
from django.db.models.lookups import Exact
from django.utils.translation import gettext_lazy as _

from governance.models.base import LOOSE, Clock, Identified
from governance.models.tenants import Project, ProjectFile, Schema

SEAL = "iceberg_native"
# Two values of a transaction's `metadata.operation`. The first ends a dataset's being a native.
# The second settles every unsealed write before it.
DEMOTE, DECLARE = "demote", "declare"


class Substrate(models.TextChoices):
    POSTGRES = "postgres", "postgres"
    ICEBERG = "iceberg", "iceberg"
    S3 = "s3", "s3"
    SUPABASE_STORAGE = "supabase_storage", "supabase_storage"


def is_native(declared: str, *, sealed: bool) -> bool:
    """Whether a dataset lives in Iceberg alone. `with_seal` says what it is to be sealed."""
    return declared == Substrate.ICEBERG or sealed


# The same, as a condition on datasets loaded `with_seal`.
NATIVE = Q(storage_backend=Substrate.ICEBERG) | Q(sealed=True)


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
        """Reads it from metadata, which other writers own too. None if nothing there is usable."""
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

    def with_related(self) -> Self:
        """Joins all that is needed to name, locate and authorize each one."""
        return self.select_related("project__workspace", "schema__catalog", "binding")

    def with_seal(self) -> Self:
        """Adds its latest transaction, and whether it is `sealed`.

        A dataset is sealed from its first sealed transaction until it is demoted. Other
        transactions, with no seal, change nothing of that.
        """
        history = DatasetTransaction.objects.filter(dataset=OuterRef("pk")).committed()
        moves = history.annotate(sink=KT("metadata__sink"), operation=KT("metadata__operation"))
        last_move = moves.filter(Q(sink=SEAL) | Q(operation=DEMOTE)).values("sink")[:1]
        # An index says which were ever sealed, so only their history is searched.
        sealed = When(Q(Exists(history.sealed()), Exact(Subquery(last_move), SEAL)), then=True)
        return self.annotate(
            latest_transaction_id=Subquery(history.values("id")[:1]),
            sealed=Case(sealed, default=False),
        )

    def natives(self) -> Self:
        """Keeps the natives, of those loaded `with_seal`."""
        return self.filter(NATIVE)

    def with_oracle(self) -> Self:
        """Adds the seal, and what the sync log claims. An older success is not `caught_up`."""
        succeeded = SyncLog.objects.filter(status=SyncLog.Status.SUCCEEDED)
        own = succeeded.filter(dataset=OuterRef("pk"))
        newest = own.order_by(F("finished_at").desc(nulls_last=True))
        claims: dict[str, Any] = {
            "caught_up": Exists(succeeded.filter(transaction=OuterRef("latest_transaction_id"))),
            "claims_identity": Subquery(newest.values("has_identity")[:1]),
        }
        return self.with_seal().annotate(**claims)


class Dataset(Identified):
    class Kind(models.TextChoices):
        TABLE = "table", _("Table")
        VIEW = "view", _("View")
        VOLUME = "volume", _("Volume")

    class Status(models.TextChoices):
        ACTIVE = "active", _("Active")
        DELETED = "deleted", _("Deleted")

    project = models.ForeignKey(
        Project, verbose_name=_("project"), related_name="datasets", **LOOSE
    )
    file = models.ForeignKey(
        ProjectFile, null=True, related_name="+", verbose_name=_("satellite"), **LOOSE
    )
    schema = models.ForeignKey(
        Schema, verbose_name=_("schema"), null=True, related_name="datasets", **LOOSE
    )
    name = models.TextField(_("name"))
    kind = models.TextField(_("kind"), choices=Kind, db_default=Kind.TABLE)
    tier = models.TextField(_("tier"), choices=Tier, null=True)  # noqa: DJ001 - the estate's own column
    shape = models.JSONField(db_column="schema", null=True)
    view_definition = models.TextField(null=True)  # noqa: DJ001 - the estate's own column
    metadata = models.JSONField(db_default={})
    row_count = models.BigIntegerField(_("rows"), null=True)
    size_bytes = models.BigIntegerField(_("size"), null=True)
    status = models.TextField(_("status"), choices=Status, db_default=Status.ACTIVE)
    storage_backend = models.TextField(_("substrate"), choices=Substrate, db_default="postgres")
    created_at = models.DateTimeField(_("created at"), db_default=Now())

    objects = DatasetQuerySet.as_manager()

    if TYPE_CHECKING:  # Set by `with_seal`, `with_oracle` and the door's `for_reading`.
        latest_transaction_id: UUID | None
        sealed: bool
        caught_up: bool
        claims_identity: bool | None
        written_at: datetime | None
        has_postgres_rows: bool

    class Meta:
        verbose_name, verbose_name_plural = _("dataset"), _("datasets")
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
    def native(self) -> bool:
        # One that is declared need not have been loaded `with_seal`.
        declared = self.storage_backend
        return is_native(declared, sealed=declared != Substrate.ICEBERG and self.sealed)

    def unsealed_writes(self) -> "TransactionQuerySet":
        return DatasetTransaction.objects.unsealed_writes(self.id)

    @property
    def provenance(self) -> Provenance | None:
        own = Provenance.read(self.metadata)
        return own or (Provenance.read(self.file.metadata) if self.file else None)


class TransactionQuerySet(models.QuerySet["DatasetTransaction"]):
    def committed(self) -> Self:
        """Newest first."""
        committed = self.filter(status=DatasetTransaction.Status.COMMITTED)
        return committed.order_by("-committed_at", "-id")

    def sealed(self) -> Self:
        return self.committed().alias(sink=KT("metadata__sink")).filter(sink=SEAL)

    def unsealed(self) -> Self:
        sink = Coalesce(KT("metadata__sink"), models.Value(""), output_field=models.TextField())
        return self.committed().alias(sink=sink).exclude(sink=SEAL)

    def of_operation(self, name: str) -> Self:
        return self.alias(operation=KT("metadata__operation")).filter(operation=name)

    def next_commit_time(self, dataset_id: UUID) -> Greatest:
        """Now, or just after the latest commit if an application dated that by a fast clock."""
        latest = Subquery(self.filter(dataset=dataset_id).committed().values("committed_at")[:1])
        return Greatest(Clock(), latest + timedelta(microseconds=1))

    def unsealed_writes(self, dataset: UUID | OuterRef) -> "TransactionQuerySet":
        """What was committed with no seal while the dataset was sealed, and is not settled.

        A later sealed write settles nothing: it does not bring those rows into the table.
        """

        def time_of_first(transactions: TransactionQuerySet) -> Subquery:
            return Subquery(transactions.values("committed_at")[:1])

        def of_dataset(depth: int) -> TransactionQuerySet:
            return self.filter(dataset=_from_subquery(dataset, depth))

        demotion = time_of_first(of_dataset(2).unsealed().of_operation(DEMOTE))
        long_ago = models.Value(datetime.min.replace(tzinfo=UTC))
        seals = of_dataset(1).sealed().filter(committed_at__gt=Coalesce(demotion, long_ago))
        first_seal = time_of_first(seals.reverse())
        settlement = time_of_first(seals.of_operation(DECLARE))
        return of_dataset(0).unsealed().filter(committed_at__gte=Greatest(first_seal, settlement))


def _from_subquery(dataset: UUID | OuterRef, depth: int) -> Any:
    """The same dataset, as a subquery that many levels down must name it."""
    if depth and isinstance(dataset, OuterRef):
        return OuterRef(_from_subquery(dataset, depth - 1))
    return dataset


class DatasetTransaction(Identified):
    class Status(models.TextChoices):
        OPEN = "open", _("Open")
        COMMITTED = "committed", _("Committed")
        ABORTED = "aborted", _("Aborted")

    dataset = models.ForeignKey(
        Dataset, verbose_name=_("dataset"), related_name="transactions", **LOOSE
    )
    status = models.TextField(_("status"), choices=Status)
    committed_at = models.DateTimeField(_("committed at"), null=True)
    metadata = models.JSONField(db_default={})
    created_at = models.DateTimeField(_("created at"), db_default=Clock())

    objects = TransactionQuerySet.as_manager()

    class Meta:
        verbose_name, verbose_name_plural = _("transaction"), _("transactions")
        managed = False
        db_table = "dataset_transactions"


class DatasetRow(Identified):
    dataset = models.ForeignKey(Dataset, related_name="rows", **LOOSE)
    transaction = models.ForeignKey(DatasetTransaction, null=True, related_name="rows", **LOOSE)
    position = models.BigIntegerField()
    data = models.JSONField()

    class Meta:
        managed = False
        db_table = "dataset_rows"


class SyncLog(Identified):
    class Status(models.TextChoices):
        PENDING = "pending", _("Pending")
        SUCCEEDED = "succeeded", _("Succeeded")
        FAILED = "failed", _("Failed")

    dataset = models.ForeignKey(Dataset, verbose_name=_("dataset"), related_name="syncs", **LOOSE)
    transaction = models.ForeignKey(
        DatasetTransaction, verbose_name=_("transaction"), related_name="syncs", **LOOSE
    )
    status = models.TextField(_("status"), choices=Status)
    has_identity = models.BooleanField(_("has identity"), db_default=False)
    error = models.TextField(_("error"), null=True)  # noqa: DJ001 - the estate's own column
    started_at = models.DateTimeField(_("started at"), db_default=Clock())
    finished_at = models.DateTimeField(_("finished at"), null=True)

    class Meta:
        verbose_name, verbose_name_plural = _("sync"), _("syncs")
        managed = False
        db_table = "iceberg_sync_log"
