"""What stock engines need beyond the spec."""

from collections.abc import Sequence

from django.conf import settings

from governance.iceberg_rest.equality_deletes import snapshots_for_duckdb
from governance.iceberg_rest.lookup import ResolvedTable
from governance.iceberg_rest.request import CatalogRequest
from governance.models import Schema
from storage.catalog import Json
from storage.catalog.metadata.documents import SCHEMAS, SPECS, in_force
from storage.tables.data_files import ROW_GROUP, TARGET_FILE

IDENTITY = "identifier-field-ids"


def is_duckdb(call: CatalogRequest) -> bool:
    return call.header("USER_AGENT").startswith("duckdb/")


def hidden_from_duckdb(document: Json) -> dict[str, str]:
    """The properties of the layout on which DuckDB 1.5 refuses to write."""
    refused = (ROW_GROUP, TARGET_FILE) if in_force(document, SPECS)["fields"] else (ROW_GROUP,)
    return {name: value for name, value in document["properties"].items() if name in refused}


def for_duckdb(document: Json) -> Json:
    hidden = hidden_from_duckdb(document)
    shown = {name: value for name, value in document["properties"].items() if name not in hidden}
    return document | {"properties": shown, "snapshots": snapshots_for_duckdb(document)}


def keeping_identity(updates: Sequence[Json], table: ResolvedTable) -> list[Json]:
    """Gives DuckDB's new schemas the table's identifier fields, which it always sends as none.

    Without them, neither Flink nor the door could upsert.
    """

    def kept(update: Json) -> Json:
        schema = update.get("schema")
        if update.get("action") != "add-schema" or not isinstance(schema, dict):
            return update
        identity = schema.get(IDENTITY) or in_force(table.load().metadata, SCHEMAS).get(
            IDENTITY, []
        )
        return update | {"schema": schema | {IDENTITY: identity}}

    return [kept(update) for update in updates]


def namespace_location(schema: Schema) -> dict[str, str]:
    """Without one, Trino does not stage a new table, and then refuses its folder as not empty.

    Carbon assigns each table's location, so nothing is ever written here.
    """
    return {"location": f"s3://{settings.S3_BUCKET}/assigned-by-carbon/{schema.id}"}
