"""The layout and retention properties that every new Iceberg table declares."""

from dataclasses import dataclass
from datetime import timedelta

from storage.catalog import LoadedTable, TableChange, open_catalog
from storage.tables.data_files import ROW_GROUP, TARGET_FILE
from storage.tables.expiry import SNAPSHOT_AGE, SNAPSHOTS_KEPT

MIB = 1024 * 1024
Properties = dict[str, str]


@dataclass(frozen=True)
class Layout:
    target_file_bytes: int = 256 * MIB
    row_group_bytes: int = 128 * MIB

    @property
    def properties(self) -> Properties:
        return {TARGET_FILE: str(self.target_file_bytes), ROW_GROUP: str(self.row_group_bytes)}


@dataclass(frozen=True)
class Retention:
    snapshot_days: int = 7
    snapshots_kept: int = 10

    @property
    def properties(self) -> Properties:
        age = timedelta(days=self.snapshot_days) // timedelta(milliseconds=1)
        return {SNAPSHOT_AGE: str(age), SNAPSHOTS_KEPT: str(self.snapshots_kept)}


POLICIES = {"layout": tuple(Layout().properties), "retention": tuple(Retention().properties)}


def undeclared(table: LoadedTable) -> list[str]:
    """Names the policies with no property set. Completing a partial one would change it."""
    stated = table.metadata.get("properties") or {}
    return [policy for policy, names in POLICIES.items() if not stated.keys() & names]


def declare_layout(table: LoadedTable, defaults: Properties) -> LoadedTable:
    """Gives a registered or adopted table a layout. It keeps its own retention, or has none."""
    if "layout" not in undeclared(table):
        return table
    declare = {"action": "set-properties", "updates": {n: defaults[n] for n in POLICIES["layout"]}}
    [declared] = open_catalog().commit([TableChange(table.ref, [], [declare])])
    return declared
