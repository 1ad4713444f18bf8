"""A table's metadata as PyIceberg can take it."""

import orjson
from pyiceberg.exceptions import ValidationError
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from storage.tables.files import UnsupportedTable
from storage.tables.shape import current_schema

# Rows are read and written without these, and PyIceberg refuses some that engines write.
_NOT_NEEDED = (
    *("statistics", "partition-statistics", "encryption-keys", "metadata-log", "snapshot-log"),
    *("sort-orders", "default-sort-order-id"),
)


def parse_metadata(text: str) -> TableMetadata:
    document = orjson.loads(text)
    for key in _NOT_NEEDED:
        document.pop(key, None)
    if "schemas" in document:
        document["schemas"] = [current_schema(document)]
    try:
        return TableMetadataUtil.parse_raw(orjson.dumps(document).decode())
    except (ValidationError, ValueError) as error:
        raise UnsupportedTable(f"The table's metadata cannot be read: {error!s:.300}") from None
