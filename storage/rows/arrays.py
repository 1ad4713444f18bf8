"""Builds, unwraps and converts Arrow arrays, at any depth of nesting."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import BadValue
from storage.messages import _
from storage.rows.values import REQUIRED


def build(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Makes an array of parsed values. Arrow cannot build a nested UUID from Python directly."""
    return pa.array(values, _storage_type(kind)).view(kind)


def _storage_type(kind: pa.DataType) -> pa.DataType:
    def stored(field: pa.Field) -> pa.Field:
        return field.with_type(_storage_type(field.type))

    if pa.types.is_struct(kind):
        return pa.struct(map(stored, kind))
    if pa.types.is_map(kind):
        return pa.map_(stored(kind.key_field), stored(kind.item_field))
    if pa.types.is_list(kind):
        return pa.list_(stored(kind.value_field))
    return getattr(kind, "storage_type", kind)


def plain(array: pa.Array) -> pa.Array:
    """Unwraps any dictionary, run-length, view or extension encoding."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(array.type):
        return plain(pc.run_end_decode(array))
    if pa.types.is_string_view(array.type):
        return array.cast(pa.string())
    if pa.types.is_binary_view(array.type):
        return array.cast(pa.binary())
    return array


def stored_values(array: pa.Array) -> pa.Array:
    """The `plain` values, with dates and times as the integers that they are stored as."""
    if not pa.types.is_temporal((array := plain(array)).type):
        return array
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.nulls(0, pa.struct(schema)))


def is_listlike(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind)) and hasattr(kind, "value_field")


def unnest(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The offsets, from zero, and the elements of a list array, or the entries of a map array."""
    if pa.types.is_map(array.type):
        array = array.view(pa.list_(array.type.field(0)))
    lengths = pc.list_value_length(array).cast(pa.int32()).fill_null(0)
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])
    # `flatten` cannot make an empty array of UUIDs.
    return offsets, array.flatten() if offsets[-1].as_py() else array.values[:0]


def leaves(array: pa.Array) -> Iterator[pa.Array]:
    """The values of each member that is not nested."""
    if isinstance(array, pa.ExtensionArray):
        yield from leaves(array.storage)
    elif pa.types.is_struct(array.type):
        for member in array.flatten():
            yield from leaves(member)
    elif pa.types.is_map(array.type) or is_listlike(array.type):
        yield from leaves(unnest(array)[1])
    else:
        yield array


class ArrayConverter:
    """Rebuilds arrays as another type. Subclasses say how to convert a primitive."""

    def primitive(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        raise NotImplementedError

    def sources(self, given: Sequence[pa.Field], wanted: Sequence[pa.Field]) -> list[int | None]:
        """For each wanted field, the position of the given one that fills it."""
        names = {field.name for field in wanted}
        positions: dict[str, int] = {}
        for position, field in enumerate(given):
            if field.name not in names:
                raise BadValue(_("there is no such column"), column=field.name)
            if positions.setdefault(field.name, position) != position:
                raise BadValue(_("the column is given twice"), column=field.name)
        return [positions.get(field.name) for field in wanted]

    def absent(self, field: pa.Field, length: int) -> pa.Array:
        """The values of a wanted field that nothing fills."""
        return pa.nulls(length)

    def batch(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        columns = self._members(batch.columns, list(batch.schema), list(schema), batch.num_rows)
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def field(self, array: pa.Array, field: pa.Field) -> pa.Array:
        array, kind = plain(array), field.type
        if array.null_count and not field.nullable:
            raise BadValue(REQUIRED)
        if array.null_count == len(array):
            return build([None] * len(array), kind)
        if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
            return self._struct(array, kind)
        if pa.types.is_map(kind) and pa.types.is_map(array.type):
            return self.map(array, kind)
        if pa.types.is_list(kind) and is_listlike(array.type):
            offsets, elements = unnest(array)
            elements = self.field(elements, kind.value_field)
            return pa.ListArray.from_arrays(offsets, elements, kind, mask=array.is_null())
        return self.primitive(array, kind)

    def map(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        offsets, entries = unnest(array)
        keys = self.field(entries.field(0), kind.key_field)
        items = self.field(entries.field(1), kind.item_field)
        return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=array.is_null())

    def _struct(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        present = array.drop_null()
        members = self._members(present.flatten(), list(array.type), list(kind), len(present))
        fitted = pa.StructArray.from_arrays(members, fields=list(kind))
        if not array.null_count:
            return fitted
        # Parquet refuses a null in a required member even under a null struct, and `take` of a
        # null index would put one there. A struct built as null has blank members instead.
        valid = array.is_valid()
        positions = pc.if_else(valid, pc.cumulative_sum(valid.cast(pa.int64())), 0)
        return pa.concat_arrays([build([None], kind), fitted]).take(positions)

    def _members(
        self, arrays: list[pa.Array], given: list[pa.Field], wanted: list[pa.Field], length: int
    ) -> list[pa.Array]:
        members = []
        for field, source in zip(wanted, self.sources(given, wanted), strict=True):
            try:
                array = self.absent(field, length) if source is None else arrays[source]
                members.append(self.field(array, field))
            except BadValue as error:
                raise error.inside(field.name) from None
        return members
