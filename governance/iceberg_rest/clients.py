"""What stock clients can and cannot do with a scan that the server plans."""

import re

from pyiceberg.manifest import DataFileContent
from pyiceberg.table.metadata import TableMetadata

from governance.access.policies import the_policies
from governance.iceberg_rest.lookup import ResolvedTable
from governance.iceberg_rest.request import CatalogRequest
from governance.iceberg_rest.restricted_tables import is_bound_in
from governance.iceberg_rest.workarounds import is_duckdb
from governance.models import Catalog, Privilege
from governance.refusals import Invalid, PolicyBound
from governance.vending.events import AccessRequest
from storage.catalog import Json
from storage.tables.entries import ContentFile
from storage.tables.file_reader import identity_values

PLAN_ON_SERVER = {"scan-planning-mode": "server"}
# The first releases that plan on the server when they are told to.
FIRST_PYICEBERG, FIRST_JAVA = (0, 12), (1, 11)

_VERSION = re.compile(r"(?:PyIceberg/|Apache Iceberg )([0-9]{1,4})\.([0-9]{1,4})")


def is_pyiceberg(call: CatalogRequest) -> bool:
    return call.header("USER_AGENT").startswith("PyIceberg/")


def planning_overrides(call: CatalogRequest, catalog: Catalog) -> dict[str, str]:
    """The catalog's config for a bound PyIceberg, which takes no planning mode from a table's.

    It sends the header back, and so shows that it was told.
    """
    if is_pyiceberg(call) and is_bound_in(catalog, call.actor):
        return PLAN_ON_SERVER | {"header.X-Carbon-Scan-Planning": "server"}
    return {}


def require_server_planning(call: CatalogRequest, found: ResolvedTable) -> None:
    """Refuses a bound principal's load, if its engine is known to plan scans by itself."""
    if obstacle := _obstacle(call):
        refusal = PolicyBound(
            f"On {found.name}, {call.actor} is bound by {the_policies(found.policies)}, "
            f"so its scans must be planned on the server. {obstacle}",
            found.policies,
        )
        access = AccessRequest(found.target, Privilege.TABLE_READ_DATA, call.actor, "vend")
        access.record_refusal(refusal)
        raise refusal


def _obstacle(call: CatalogRequest) -> str | None:
    instead = "Use PyIceberg 0.12, Spark with Iceberg 1.11, or /api/v1."
    if is_duckdb(call) or call.header("USER_AGENT").startswith("Trino"):
        return f"This engine cannot ask for that. {instead}"
    header, first = (
        ("USER_AGENT", FIRST_PYICEBERG) if is_pyiceberg(call) else ("X_CLIENT_VERSION", FIRST_JAVA)
    )
    if (version := _VERSION.match(call.header(header))) and tuple(
        map(int, version.groups())
    ) < first:
        return f"{version[0]} cannot ask for that. {instead}"
    if is_pyiceberg(call) and not call.header("X_CARBON_SCAN_PLANNING"):
        return "This client connected before the policy bound it. Load the catalog again."
    return None


def for_pyiceberg(metadata: TableMetadata, file: ContentFile, json: Json) -> Json:
    """Leaves out a partition that holds a null, which PyIceberg 0.12 cannot parse.

    It uses a partition only for the columns that a file lacks, and only under a spec that it knows.
    """
    if None not in json["partition"]:
        return json
    needed = {key for key, value in identity_values(metadata, file).items() if value is not None}
    held = {*(file.column_sizes or ()), *(file.value_counts or ())}
    if file.content == DataFileContent.DATA and not needed <= held:
        raise Invalid(
            f"PyIceberg cannot parse the null in the partition of {file.file_path}, and may need "
            "that partition to read the file. Compact the table, or plan the scan in the client."
        )
    return json | {"spec-id": -1, "partition": []}
