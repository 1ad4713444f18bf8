"""The estate's tables, which are unmanaged, and Carbon's own, which live in their own schema."""

from governance.models.access import ApiToken, Grant, IdempotentRequest, Principal, Privilege, Role
from governance.models.base import Clock
from governance.models.births import Binding, Birth, PendingCommit, PendingTable, Stamp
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
from governance.models.records import AccessEvent, AuditRecord, ReportedKey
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
    "Catalog",
    "Census",
    "Clock",
    "Comment",
    "Dataset",
    "DatasetQuerySet",
    "DatasetRow",
    "DatasetTransaction",
    "Decision",
    "Finding",
    "FindingQuerySet",
    "Flag",
    "Grant",
    "IdempotentRequest",
    "Installation",
    "PendingCommit",
    "PendingTable",
    "Phase",
    "Port",
    "Principal",
    "Privilege",
    "Project",
    "ProjectFile",
    "Provenance",
    "QuarantinedRow",
    "ReadFlag",
    "ReadMode",
    "ReportedKey",
    "Role",
    "Schema",
    "Severity",
    "Stamp",
    "Substrate",
    "SyncLog",
    "TenantWarehouse",
    "Tier",
    "Workspace",
    "WriteFlag",
    "WriteMode",
]
