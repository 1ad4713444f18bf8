"""The tables and columns that Carbon expects of an estate, and how it does without some."""

from dataclasses import dataclass

from governance import models
from storage.messages import _

NULL = "NULL"
UNKNOWN = _("It is unknown.")
# The schema where Supabase keeps functions that defaults and triggers call unqualified.
EXTENSIONS = "extensions"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    # Other names that it often has.
    aliases: str = ""
    # SQL for its value where the owner lacks it, with {other} columns. None: it is required.
    derived: str | None = None
    # What doing without it costs.
    cost: str = ""
    # SQL for what is inserted when neither Carbon nor the owner's default says.
    default: str | None = None
    values: tuple[str, ...] = ()
    # Carbon's models have no such column. It is filled for the application, if that has it.
    extra: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    aliases: str
    columns: tuple[Column, ...]
    # What doing without it costs. None: it is required.
    cost: str | None = None
    # The columns that tell rows apart, where the owner's table has no id.
    natural_key: tuple[str, ...] = ()
    privileges: tuple[str, ...] = ("SELECT", "INSERT", "UPDATE")

    def __getitem__(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def _id(derived: str | None = None) -> Column:
    cost = _("It is derived from the row, at no cost.")
    return Column("id", "uuid", "", derived, cost, "gen_random_uuid()")


def _optional(name: str, kind: str, aliases: str = "", cost: str = UNKNOWN) -> Column:
    return Column(name, kind, aliases, NULL, cost)


def _extra(name: str, kind: str, aliases: str = "", values: tuple[str, ...] = ()) -> Column:
    return Column(name, kind, aliases, NULL, values=values, extra=True)


def _flags(name: str, aliases: str, modes: list[str], cost: str) -> Table:
    columns = (
        _id("md5(coalesce({port}, '') || '/' || coalesce({dataset_id}::text, ''))::uuid"),
        Column("port", "text", "port_name consumer"),
        _DATASET,
        Column("mode", "text", "read_mode write_mode value", values=tuple(modes)),
        _AUTHOR,
    )
    return Table(name, aliases, columns, cost, ("port", "dataset_id"), _DELETES)


_DELETES = ("SELECT", "INSERT", "UPDATE", "DELETE")
_NAME = Column("name", "text", "display_name title label")
_WORKSPACE = Column("workspace_id", "uuid", "tenant_id org_id organization_id")
_PROJECT = Column("project_id", "uuid")
_DATASET = Column("dataset_id", "uuid", "data_set_id")
_CREATED = Column("created_at", "timestamptz", "inserted_at created", NULL, UNKNOWN, "now()")
_AUTHOR = _extra("created_by", "text", "owner_id creator_id author_id user_id")
_DESCRIPTION = _extra("description", "text", "comment")
_JSON_NAMES = "meta properties attributes details"
_METADATA = Column(
    "metadata", "jsonb", _JSON_NAMES, "'{{}}'", _("Their objects show no provenance."), "'{}'"
)
_TRANSACTION_NAMES = "txn_id tx_id dataset_transaction_id"

# fmt: off
_TABLES = (
    Table("workspaces", "tenants organizations orgs", (
        _id(),
        Column(
            "slug", "text", "handle key code",
            "ltrim(regexp_replace(lower({name}) || '-', '[^a-z0-9]+', '-', 'g'), '-')"
            " || left({id}::text, 8)",
            _("A tenant goes by its name and the start of its id, such as acme-1a2b3c4d."),
        ),
        _NAME,
        _CREATED,
        _AUTHOR,
    )),
    Table("projects", "", (_id(), _WORKSPACE, _NAME, _CREATED, _AUTHOR)),
    Table("project_files", "files project_nodes", (
        _id(),
        _PROJECT,
        _optional("parent_id", "uuid", "folder_id parent_folder_id", _("The tree is flat.")),
        _NAME,
        Column(
            "kind", "text", "type file_type node_type", "'file'",
            _("None of their nodes can be named as a parent folder."),
            values=tuple(models.ProjectFile.Kind.values),
        ),
        _METADATA,
        _CREATED,
        _AUTHOR,
        _DESCRIPTION,
        _extra("deleted_at", "timestamptz"),
    ), _("Their datasets have no satellite.")),
    Table("catalogs", "", (
        _id(),
        _WORKSPACE,
        _NAME,
        Column(
            "is_default", "boolean", "default", "{name} = {default_catalog}",
            _("The one named by default_catalog is the default."), "false",
        ),
        _AUTHOR,
    )),
    Table("schemas", "namespaces catalog_schemas", (
        _id(),
        Column("catalog_id", "uuid"),
        _NAME,
        Column(
            "is_default", "boolean", "default", "{name} = {default_schema}",
            _("The one named by default_schema is the default."), "false",
        ),
        _AUTHOR,
    ), privileges=_DELETES),
    Table("datasets", "data_sets", (
        _id(),
        _PROJECT,
        _optional("file_id", "uuid", "project_file_id node_id",
                  _("None of theirs has a satellite.")),
        _optional("schema_id", "uuid", "namespace_id", _("None of theirs has a coordinate.")),
        _NAME,
        Column(
            "kind", "text", "type object_type dataset_type",
            "CASE WHEN {view_definition} IS NOT NULL THEN 'view'"
            " WHEN {storage_backend} = 's3' THEN 'volume' ELSE 'table' END",
            _("It follows from view_definition and storage_backend."), "'table'",
            tuple(models.Dataset.Kind.values),
        ),
        Column("tier", "text", "layer medallion", NULL, UNKNOWN, values=tuple(models.Tier.values)),
        _optional(
            "schema", "jsonb", "columns schema_json column_defs fields",
            _("Their PostgreSQL rows can be compared with Iceberg, but not read or written."),
        ),
        _optional("view_definition", "text", "view_sql definition", _("None of theirs is a view.")),
        _METADATA,
        _optional("row_count", "bigint", "num_rows rows_count"),
        _optional("size_bytes", "bigint", "byte_size bytes size"),
        Column(
            "status", "text", "state deleted_at", "'active'",
            _("All are active, and the application does not see what Carbon drops."), "'active'",
            tuple(models.Dataset.Status.values),
        ),
        Column(
            "storage_backend", "text", "backend storage substrate storage_type",
            default="'postgres'", values=tuple(models.Substrate.values),
        ),
        _CREATED,
        _AUTHOR,
        _DESCRIPTION,
        _extra("column_count", "bigint", "num_columns"),
        _extra("iceberg_namespace", "text", "lake_namespace lakehouse_namespace"),
        _extra("iceberg_table", "text", "iceberg_table_name lake_table lakehouse_table"),
    )),
    Table("dataset_transactions", "transactions dataset_txns dataset_commits", (
        _id(),
        _DATASET,
        Column(
            "status", "text", "state",
            "CASE WHEN {committed_at} IS NULL THEN 'open' ELSE 'committed' END",
            _("One with a committed_at counts as committed."),
            values=tuple(models.DatasetTransaction.Status.values),
        ),
        Column("committed_at", "timestamptz", "finished_at completed_at closed_at"),
        Column("metadata", "jsonb", _JSON_NAMES, default="'{}'"),
        _CREATED,
        _AUTHOR,
        _extra(
            "operation", "text", "transaction_type txn_type type kind",
            ("append", "replace", "update", "delete"),
        ),
    )),
    Table("dataset_rows", "data_rows dataset_records records", (
        _id(),
        _DATASET,
        _optional("transaction_id", "uuid", _TRANSACTION_NAMES, _("Writes and syncs are slower.")),
        Column(
            "position", "bigint", "seq row_index row_number row_num ordinal",
            "hashtextextended({id}::text, 0) & 4611686018427387903",
            _("Rows come in a fixed order that is not the order written, "
              "and each page sorts them."),
        ),
        Column("data", "jsonb", "row_data payload row values"),
        _AUTHOR,
    ), privileges=_DELETES),
    Table("iceberg_sync_log", "sync_log iceberg_syncs lakehouse_sync_log", (
        _id(),
        _DATASET,
        Column("transaction_id", "uuid", _TRANSACTION_NAMES),
        Column("status", "text", "state", values=tuple(models.SyncLog.Status.values)),
        Column(
            "has_identity", "boolean", "has_row_identity row_identity identity_kept", "false",
            _("None of their syncs claims identity, so flags send reads to PostgreSQL."), "false",
        ),
        _optional("error", "text", "error_message last_error"),
        Column("started_at", "timestamptz", "created_at", default="clock_timestamp()"),
        Column(
            "finished_at", "timestamptz", "completed_at synced_at",
            "CASE WHEN {status} <> 'pending' THEN {started_at} END",
            _("It is taken as started_at."),
        ),
    ), _("None of their mirrors counts as caught up."), privileges=_DELETES),
    _flags(
        "lakehouse_read_flags", "read_flags", models.ReadMode.values,
        _("Every port starts in mode off, and the application does not see Carbon's flags."),
    ),
    _flags(
        "lakehouse_write_flags", "write_flags", models.WriteMode.values,
        _("Every write mode starts off, and the application does not see Carbon's flags."),
    ),
    Table("tenant_warehouses", "workspace_warehouses warehouses", (
        _id("{workspace_id}"),
        _WORKSPACE,
        Column("warehouse_id", "uuid", "lakekeeper_warehouse_id"),
        Column("warehouse_name", "text", "name", "{warehouse_id}::text", _("Its id is shown.")),
        Column("key_prefix", "text", "prefix storage_prefix"),
        Column(
            "dedicated_storage", "boolean", "dedicated is_dedicated", "false",
            _("Every tenant starts in the shared warehouse."), "false",
        ),
        _AUTHOR,
    ), _("No tenant has a warehouse of its own."), ("workspace_id",)),
    Table("access_events", "", (
        _id(),
        Column("at", "timestamptz", "created_at occurred_at", default="clock_timestamp()"),
        Column("principal", "text", "actor"),
        _WORKSPACE,
        _DATASET,
        Column("action", "text"),
        Column("privilege", "text"),
        Column("outcome", "text", "result"),
        Column("location", "text", "prefix", default="''"),
        Column("expires_at", "timestamptz"),
        Column("detail", "jsonb", "details metadata", default="'{}'"),
    ), _("Only Carbon's own events are listed."), privileges=("SELECT", "INSERT")),
)
# fmt: on

TABLES = {table.name: table for table in _TABLES}
EVENTS, ROWS, TRANSACTIONS = "access_events", "dataset_rows", "dataset_transactions"
FLAGS = ("lakehouse_read_flags", "lakehouse_write_flags")
