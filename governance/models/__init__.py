"""The estate's tables, which are unmanaged, and Carbon's own, which live in their own schema."""

# ruff: noqa: F401
# mypy: implicit-reexport

from governance.models.access import (
    ApiToken,
    Grant,
    IdempotentRequest,
    Identity,
    Lease,
    LeasedObject,
    Principal,
    Privilege,
    Role,
)
from governance.models.audit import AccessEvent, AuditRecord, EstateMessage, ReportedKey
from governance.models.base import Clock
from governance.models.births import Binding, Birth, PendingCommit, PendingTable, Stamp
from governance.models.canaries import Canary, MovedMirror, Observation, Replay
from governance.models.census import (
    Census,
    CensusPart,
    Finding,
    FindingChange,
    FindingQuerySet,
    Manifest,
    RowCheck,
    Severity,
    TableListing,
    Usage,
)
from governance.models.compactions import Compaction
from governance.models.datasets import (
    SEAL,
    Dataset,
    DatasetQuerySet,
    DatasetRow,
    DatasetTransaction,
    Provenance,
    Substrate,
    SyncLog,
    Tier,
)
from governance.models.decisions import Comment, Decision, GuardRun, QuarantinedRow
from governance.models.descriptions import Description, SearchEntry, Tag, TrackedColumn
from governance.models.erasures import Erasure, WithheldFilter
from governance.models.iceberg_rest import Drop, Namespace, StagedTable, ViewMetadata
from governance.models.maintenance import (
    ExpiredFile,
    FormerLocation,
    PurgedObject,
    RelocatedTenant,
    Relocation,
    RetentionRun,
)
from governance.models.milestones import InheritedDataset, Measurement, RatchetReport
from governance.models.mirrors import DeletedKey, Mirror, SyncRequest
from governance.models.notices import Delivery, Notice
from governance.models.operations import Heartbeat, Restore
from governance.models.plans import PlanRun, PlanStep
from governance.models.policies import (
    Coverage,
    CoveredColumn,
    HashKey,
    Policy,
    SavedColumn,
    SecretPermit,
    Writer,
)
from governance.models.queries import EngineChoice, Equivalence, Query
from governance.models.routing import (
    Flag,
    Installation,
    Phase,
    Port,
    ReadFlag,
    ReadMode,
    WriteFlag,
    WriteMode,
)
from governance.models.scan_plans import PolicyFiles, ScanPlan
from governance.models.tenants import (
    Catalog,
    Project,
    ProjectFile,
    Schema,
    TenantWarehouse,
    Workspace,
)
