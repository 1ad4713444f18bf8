"""Reads the sizes that a Parquet file states, in its footer and in the headers of its pages.

PyArrow exposes no page, and its `RowGroupMetaData.column` aborts the process at a damaged footer.
The numbers here are the fields and enums of the format's `parquet.thrift`.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow.parquet as pq

_ROW_GROUPS = 4
_DICTIONARY_ENCODINGS, _DELTA_LENGTHS, _DELTA_PREFIXES = {2, 8}, 6, 7
_HEADER_SIZES = (2**8, 2**14, 2**24)  # A page's header may hold long statistics.

# The types of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 7, 8, 9, 12
_WIDTHS = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}
_INTEGERS = (4, 5, 6)


@dataclass(frozen=True)
class Page:
    unpacked_bytes: int
    values: int  # 0 in a dictionary's page


@dataclass(frozen=True)
class Chunk:
    """One leaf column of one row group."""

    start: int
    values: int
    packed_bytes: int
    unpacked_bytes: int
    text_bytes: int | None  # once decoded, if the writer says
    has_dictionary: bool
    shares_prefixes: bool
    has_deltas: bool

    def pages(self, file: BinaryIO) -> Iterator[Page]:
        at, left = self.start, self.values
        while left > 0 and at < self.start + self.packed_bytes:
            with _damage("a page's header"):
                header, length = _header(file, at)
                unpacked, packed = header[2], header[3]
                values = header.get(5, header.get(8, {})).get(1, 0)
                if min(unpacked, packed, values) < 0:
                    raise KeyError
            yield Page(max(unpacked, packed), values)
            at, left = at + length + packed, left - values


@dataclass(frozen=True)
class RowGroup:
    index: int
    rows: int
    chunks: list[Chunk]


def row_groups(footer: pq.FileMetaData) -> Iterator[RowGroup]:
    """Parses each when it is asked for. Damage here or in a page raises ValueError."""
    footer.write_metadata_file(file := io.BytesIO())
    thrift = _Thrift(file.getvalue().removeprefix(b"PAR1"))
    with _damage("the footer"):
        for number, kind in thrift.fields():
            if number == _ROW_GROUPS:
                break
            thrift.value(kind)
        for index, group in enumerate(thrift.items()):
            if len(group[1]) < footer.num_columns or group[3] < 0:
                raise KeyError
            yield RowGroup(index, group[3], [_chunk(column[3]) for column in group[1]])


def _chunk(fields: dict[int, Any]) -> Chunk:
    data, dictionary, encodings = fields[9], fields.get(11, 0), set(fields[2])
    return Chunk(
        start=dictionary if 0 < dictionary < data else data,
        values=fields[5],
        packed_bytes=fields[7],
        unpacked_bytes=fields[6],
        text_bytes=fields.get(16, {}).get(1),
        has_dictionary=bool(encodings & _DICTIONARY_ENCODINGS),
        shares_prefixes=_DELTA_PREFIXES in encodings,
        has_deltas=bool(encodings & {_DELTA_LENGTHS, _DELTA_PREFIXES}),
    )


def _header(file: BinaryIO, at: int) -> tuple[dict[int, Any], int]:
    for size in _HEADER_SIZES:
        file.seek(at)
        thrift = _Thrift(file.read(size))
        with suppress(IndexError):
            return thrift.value(_STRUCT), thrift.at
    raise IndexError


@contextmanager
def _damage(part: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{part} is damaged") from None


class _Thrift:
    """Reads the integers, lists and structs of the compact protocol, and passes over the rest."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def value(self, kind: int) -> Any:
        if kind in _INTEGERS:
            number = self._unsigned()
            return (number >> 1) ^ -(number & 1)
        if kind == _STRUCT:
            return {number: self.value(inner) for number, inner in self.fields()}
        if kind == _LIST:
            return list(self.items())
        length = self._unsigned() if kind == _BINARY else _WIDTHS[kind]
        self.at += length
        return None

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and type of each field of a struct. The caller reads its value."""
        number = 0
        while head := self._byte():
            number = number + (head >> 4) if head >> 4 else self.value(_INTEGERS[0])
            yield number, head & 15

    def items(self) -> Iterator[Any]:
        count, kind = divmod(self._byte(), 16)
        count = self._unsigned() if count == 15 else count
        if count > len(self._data) - self.at:
            raise IndexError
        return (self.value(_BYTE if kind in (_TRUE, _FALSE) else kind) for __ in range(count))

    def _unsigned(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= ((byte := self._byte()) & 127) << shift
            if byte < 128:
                break
        return number

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]
