"""The estate's tables, which are unmanaged, and Carbon's own, which live in their own schema."""

from governance.models.access import ApiToken, Grant, IdempotentRequest, Principal, Privilege, Role
from governance.models.base import Clock
from governance.models.births import Binding, Birth, PendingCommit, PendingTable, Stamp
from governance.models.canaries import Canary, MovedMirror, Observation, Replay
from governance.models.census import Census, Finding, FindingQuerySet, Severity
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
from governance.models.decisions import Comment, Decision, QuarantinedRow
from governance.models.iceberg_rest import Drop, Namespace, StagedTable, ViewMetadata
from governance.models.identities import Identity
from governance.models.leases import Lease, LeasedObject
from governance.models.mirrors import DeletedKey, Mirror, SyncRequest
from governance.models.notices import Delivery, Notice
from governance.models.operations import Heartbeat, Restore
from governance.models.programmes import InheritedDataset, Measurement, RatchetReport
from governance.models.quarantine import ExpiredFile, PurgedObject, RetentionRun
from governance.models.queries import EngineChoice, Equivalence, Query
from governance.models.records import AccessEvent, AuditRecord, ReportedKey
from governance.models.relocations import FormerLocation, RelocatedTenant, Relocation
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
from governance.models.surveys import CensusPart, FindingChange, Manifest, RowCheck, Usage
from governance.models.tenants import (
    Catalog,
    Project,
    ProjectFile,
    Schema,
    TenantWarehouse,
    Workspace,
)

__all__ = [
    "SEAL",
    "AccessEvent",
    "ApiToken",
    "AuditRecord",
    "Binding",
    "Birth",
    "Canary",
    "Catalog",
    "Census",
    "CensusPart",
    "Clock",
    "Comment",
    "Dataset",
    "DatasetQuerySet",
    "DatasetRow",
    "DatasetTransaction",
    "Decision",
    "DeletedKey",
    "Delivery",
    "Drop",
    "EngineChoice",
    "Equivalence",
    "ExpiredFile",
    "Finding",
    "FindingChange",
    "FindingQuerySet",
    "Flag",
    "FormerLocation",
    "Grant",
    "Heartbeat",
    "IdempotentRequest",
    "Identity",
    "InheritedDataset",
    "Installation",
    "Lease",
    "LeasedObject",
    "Manifest",
    "Measurement",
    "Mirror",
    "MovedMirror",
    "Namespace",
    "Notice",
    "Observation",
    "PendingCommit",
    "PendingTable",
    "Phase",
    "Port",
    "Principal",
    "Privilege",
    "Project",
    "ProjectFile",
    "Provenance",
    "PurgedObject",
    "QuarantinedRow",
    "Query",
    "RatchetReport",
    "ReadFlag",
    "ReadMode",
    "RelocatedTenant",
    "Relocation",
    "Replay",
    "ReportedKey",
    "Restore",
    "RetentionRun",
    "Role",
    "RowCheck",
    "Schema",
    "Severity",
    "StagedTable",
    "Stamp",
    "Substrate",
    "SyncLog",
    "SyncRequest",
    "TenantWarehouse",
    "Tier",
    "Usage",
    "ViewMetadata",
    "Workspace",
    "WriteFlag",
    "WriteMode",
]
