"""Masks a column's values. A mask keeps the column's type, and leaves a null as it is."""

import re
from binascii import hexlify
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from storage.rows.keyed_hash import BLOCK, KeyedHash
from storage.rows.shape import Column, Shape

NULL, HASH, YEAR, LAST = "null", "hash", "year", "last"
# Stands for `hash` on a column whose values are hashes already.
SAVED = "saved-hash"
PATTERN = r"^(null|hash|year|last([1-9]|1[0-6]))$"
STARS = "****"
HASHED_TEXT = "^[0-9a-f]{32}$"

_FITS = {
    HASH: re.compile("string|binary|uuid|int|long"),
    LAST: re.compile("string"),
    YEAR: re.compile("date|timestamp(tz)?(_ns)?"),
}


def fits(mask: str, column: Column) -> bool:
    if mask == NULL:
        return True
    is_plain = isinstance(column.type, str) and not column.json_type
    return is_plain and bool(_FITS[mask.rstrip("0123456789")].fullmatch(str(column.type)))


def count_masked(mask: str, values: pa.Array) -> int:
    """Counts those that look masked. Only as text or as a long can a hash be told."""
    if mask == YEAR:
        looks = pc.equal(_year(values), values)
    elif mask == HASH and values.type == pa.int64():
        looks = pc.or_(pc.greater(values, 2**53), pc.less(values, -(2**53)))
    elif mask != NULL and values.type == pa.string():
        pattern = HASHED_TEXT if mask == HASH else f"^{re.escape(STARS)}"
        looks = pc.match_substring_regex(values, pattern)
    else:
        return 0
    return int(looks.true_count)


@dataclass(frozen=True)
class Masks:
    """A mask that fits for each of some columns, and the key of those that hash."""

    by_column: Mapping[str, str]
    key: bytes = field(default=b"", repr=False)

    def shape(self, whole: Shape) -> Shape:
        """Makes the masked columns optional. One that is masked identifies no row."""
        columns = (
            replace(each, required=False) if each.name in self.by_column else each
            for each in whole.columns
        )
        is_identified = self.by_column.keys().isdisjoint(whole.identity)
        return Shape(tuple(columns), whole.identity if is_identified else ())

    def apply(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        columns = [self._masked(batch[name], self.by_column.get(name)) for name in schema.names]
        return pa.record_batch(columns, schema)

    def _masked(self, values: pa.Array, mask: str | None) -> pa.Array:
        if mask is None:
            return values
        if mask == NULL or values.null_count == len(values):
            return pa.nulls(len(values), values.type)
        if mask == YEAR:
            return _year(values)
        if mask == SAVED:
            return _saved(values)
        if mask == HASH:
            return _hash(values, self._keyed)
        return _last(values, int(mask.removeprefix(LAST)))

    @cached_property
    def _keyed(self) -> KeyedHash:
        return KeyedHash(self.key)


def _saved(values: pa.Array) -> pa.Array:
    """Text that is no hash was written behind Carbon's back, and is null."""
    if values.type != pa.string():
        return values
    return pc.if_else(pc.match_substring_regex(values, HASHED_TEXT), values, None)


def _last(values: pa.Array, count: int) -> pa.Array:
    """A value that has no more characters than would be shown shows none.

    Masking twice changes nothing, since a tag masks again what a bound author has saved.
    """
    ends = pc.utf8_slice_codeunits(values, -count)
    is_longer = pc.greater(pc.binary_length(values), pc.binary_length(ends))
    is_longer = pc.and_(is_longer, pc.not_equal(values, STARS))
    return pc.binary_join_element_wise(STARS, pc.if_else(is_longer, ends, ""), "")


def _year(values: pa.Array) -> pa.Array:
    """The first instant of the year, in UTC. A year whose start the type cannot hold is null."""
    plain = values.view(pa.timestamp(values.type.unit)) if values.type != pa.date32() else values
    start = pc.floor_temporal(plain, unit="year")
    is_right = pc.and_(pc.less_equal(start, plain), pc.equal(pc.year(start), pc.year(plain)))
    return pc.if_else(is_right, start, None).view(values.type)


def _hash(values: pa.Array, keyed: KeyedHash) -> pa.Array:
    """Hashes text as UTF-8, a number as its decimal digits, and the rest as its bytes."""
    kind = values.type
    given = values.storage if kind == pa.uuid() else values
    given = given.cast(pa.string()) if pa.types.is_integer(kind) else given
    digests = keyed.of(given.cast(pa.binary()).fill_null(b""))
    if pa.types.is_integer(kind):
        first = pc.binary_slice(digests, 0, kind.byte_width)
        hashed = pa.Array.from_buffers(kind, len(values), first.buffers())
    elif kind == pa.string():
        digits = pa.py_buffer(hexlify(digests.buffers()[1][: BLOCK * len(values)]))
        fixed = pa.Array.from_buffers(pa.binary(2 * BLOCK), len(values), [None, digits])
        hashed = fixed.cast(pa.binary()).view(kind)
    else:
        hashed = digests if kind == pa.uuid() else digests.cast(kind)
    if values.null_count:
        hashed = pc.if_else(values.is_valid(), hashed, None)
    return pa.ExtensionArray.from_storage(kind, hashed) if kind == pa.uuid() else hashed
