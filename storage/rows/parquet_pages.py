"""Reads the headers of a Parquet column's pages, which Arrow does not expose."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow.parquet as pq

# Thrift's compact types, and the fields of Parquet's `PageHeader`.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
_UNPACKED, _PACKED, _DATA_V1, _DATA_V2, _VALUES = 2, 3, 5, 8, 1
_HEADER_SIZES = (2**8, 2**14, 2**24)  # A header may hold long statistics.
_MAX_DEPTH = 4


@dataclass(frozen=True)
class Page:
    unpacked_bytes: int
    values: int  # 0 in a dictionary's page


def pages(file: BinaryIO, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """Raises ValueError at a header that is damaged."""
    at, left = chunk.data_page_offset, chunk.num_values
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < at:
        at = chunk.dictionary_page_offset
    end = at + chunk.total_compressed_size
    while left > 0 and at < end:
        try:
            header, length = _header(file, at)
            values = header.get(_DATA_V1, header.get(_DATA_V2, {})).get(_VALUES, 0)
            if min(header[_UNPACKED], header[_PACKED], values) < 0:
                raise KeyError
        except (KeyError, TypeError, AttributeError):
            raise ValueError(f"a page of column {chunk.path_in_schema!r} is damaged") from None
        yield Page(max(header[_UNPACKED], header[_PACKED]), values)
        at, left = at + length + header[_PACKED], left - values


def _header(file: BinaryIO, at: int) -> tuple[dict[int, Any], int]:
    for size in _HEADER_SIZES:
        file.seek(at)
        thrift = _Thrift(file.read(size))
        try:
            return thrift.struct(), thrift.at
        except IndexError:
            continue
    raise KeyError


class _Thrift:
    """Reads as much of the compact protocol as a page's header uses."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def struct(self, depth: int = 0) -> dict[int, Any]:
        fields: dict[int, Any] = {}
        number = 0
        while head := self._byte():
            step, kind = divmod(head, 16)
            number = number + step if step else self._signed()
            if kind in _INTEGERS:
                fields[number] = self._signed()
            elif kind == _STRUCT and depth < _MAX_DEPTH:
                fields[number] = self.struct(depth + 1)
            elif kind == _BINARY:
                length = self._unsigned()
                self.at += length
            elif kind not in (_TRUE, _FALSE):
                raise KeyError(kind)
        return fields

    def _signed(self) -> int:
        number = self._unsigned()
        return (number >> 1) ^ -(number & 1)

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
