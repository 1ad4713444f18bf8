"""The columns that can hold any Arrow schema's values without loss."""

import pyarrow as pa

from storage.catalog.interface import Json
from storage.errors import BadRequest
from storage.rows.arrays import is_listlike
from storage.rows.shape import Shape
from storage.rows.types import IcebergType, type_name

_WIDENED = {
    "int": (pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()),
    "long": (pa.int64(), pa.uint32()),
    "decimal(20,0)": (pa.uint64(),),
    "float": (pa.float16(), pa.float32()),
    "double": (pa.float64(),),
    "boolean": (pa.bool_(),),
    "date": (pa.date32(), pa.date64()),
    "time": (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    "string": (pa.string(), pa.large_string(), pa.string_view(), pa.null()),
    "binary": (pa.binary(), pa.large_binary(), pa.binary_view()),
    "uuid": (pa.uuid(),),
}


def shape_for(schema: pa.Schema) -> Shape:
    """Every column is optional. A value finer than a microsecond is refused when it is written."""
    return Shape.parse([_column(field, "") for field in schema])


def _column(field: pa.Field, parent: str) -> Json:
    return {"name": field.name, "type": _type(field.type, parent + field.name)}


def _type(kind: pa.DataType, path: str) -> IcebergType:
    if name := next((name for name, kinds in _WIDENED.items() if kind in kinds), None):
        return name
    if isinstance(kind, pa.BaseExtensionType):
        return _type(kind.storage_type, path)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return _type(kind.value_type, path)
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    if pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind):
        return type_name(kind)
    if pa.types.is_struct(kind):
        return {"type": "struct", "fields": [_column(field, f"{path}.") for field in kind]}
    if pa.types.is_map(kind):
        key, value = _type(kind.key_type, path), _type(kind.item_type, path)
        return {"type": "map", "key": key, "value": value}
    if is_listlike(kind):
        return {"type": "list", "element": _type(kind.value_type, path)}
    raise BadRequest(
        f"Column {path!r} is of type {kind}, which a table cannot hold. "
        "Make it a number or text first."
    )
