"""A table's metadata as PyIceberg can take it."""

from typing import Any

import orjson
from pyiceberg.exceptions import ValidationError
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from storage.rows.shape import current_schema
from storage.tables.files import UnsupportedTable

# Rows are read and written without these, and PyIceberg refuses some that engines write.
_NOT_NEEDED = (
    *("statistics", "partition-statistics", "encryption-keys", "metadata-log", "snapshot-log"),
    *("sort-orders", "default-sort-order-id"),
)


def parse_metadata(text: str) -> TableMetadata:
    document = orjson.loads(text)
    for key in _NOT_NEEDED:
        document.pop(key, None)
    schema = _without_defaults(current_schema(document))
    document |= {"schemas": [schema]} if "schemas" in document else {}
    document |= {"schema": schema} if "schema" in document else {}
    try:
        return TableMetadataUtil.parse_raw(orjson.dumps(document).decode())
    except (ValidationError, ValueError) as error:
        raise UnsupportedTable(f"The table's metadata cannot be read: {error!s:.300}") from None


def _without_defaults(node: Any) -> Any:
    """PyIceberg cannot parse those of nested types. Rows get theirs from the document itself."""
    if isinstance(node, list):
        return list(map(_without_defaults, node))
    if not isinstance(node, dict):
        return node
    defaults = ("initial-default", "write-default")
    return {key: _without_defaults(value) for key, value in node.items() if key not in defaults}
