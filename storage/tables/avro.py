"""An Avro file as plain records under its writer's own schema, so that no field is lost."""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, Self

import orjson
import pyarrow as pa
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import SchemaParseException, UnknownType

from storage.catalog import Json
from storage.tables.relocate.paths import CannotRelocate

MAGIC = b"Obj\x01"
BLOCK_RECORDS = 1000

_HEADER = parse_schema({"type": "map", "values": "bytes"})
_SYNC_BYTES = 16
_DAMAGE = (
    *(ValueError, LookupError, EOFError, OSError, StopIteration),
    *(zlib.error, lzma.LZMAError, SchemaParseException, UnknownType),
)


@dataclass(frozen=True)
class AvroFile:
    header: dict[str, bytes]
    sync: bytes
    records: list[Json]

    @classmethod
    def parse(cls, data: bytes, path: str) -> Self:
        if not data.startswith(MAGIC):
            raise CannotRelocate(f"{path} is not Avro. It may be encrypted")
        stream = io.BytesIO(data)
        stream.seek(len(MAGIC))
        try:
            header, sync = _read(stream, _HEADER), stream.read(_SYNC_BYTES)
            schema = _physical_schema(header["avro.schema"])
            decompress = _CODECS[header.get("avro.codec", b"null")]
            records = []
            while stream.tell() < len(data):
                length, block = _read(stream, "long"), _read(stream, "bytes")
                if stream.read(_SYNC_BYTES) != sync:
                    raise ValueError("a block does not end in the file's marker")
                rows = io.BytesIO(decompress(block))
                records += [_read(rows, schema) for _ in range(length)]
        except _DAMAGE as error:
            raise CannotRelocate(f"{path} cannot be read: {error!r:.200}") from None
        return cls(header, sync, records)

    def to_bytes(self) -> bytes:
        """The same records always give the same bytes."""
        schema, file = _physical_schema(self.header["avro.schema"]), io.BytesIO()
        file.write(MAGIC)
        schemaless_writer(file, _HEADER, self.header | {"avro.codec": b"deflate"})
        file.write(self.sync)
        for start in range(0, len(self.records), BLOCK_RECORDS):
            records, block = self.records[start : start + BLOCK_RECORDS], io.BytesIO()
            for record in records:
                schemaless_writer(block, schema, record)
            schemaless_writer(file, "long", len(records))
            schemaless_writer(file, "bytes", zlib.compress(block.getvalue(), wbits=-15))
            file.write(self.sync)
        return file.getvalue()


def _read(stream: io.BytesIO, schema: Any) -> Any:
    return schemaless_reader(stream, schema)


@lru_cache(maxsize=64)
def _physical_schema(text: bytes) -> Any:
    """Without logical types: Python's dates cannot hold every value that a partition can."""
    return parse_schema(_physical(orjson.loads(text), set(), count()))


def _physical(schema: Any, names: set[str], numbers: Iterator[int]) -> Any:
    if isinstance(schema, list):
        return [_physical(each, names, numbers) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {
        key: _physical(value, names, numbers)
        for key, value in schema.items()
        if key not in ("logicalType", "default")
    }
    if kept.get("type") == "fixed":  # Some writers define one name again for each column.
        if kept["name"] in names:
            kept["name"] += f"_{next(numbers)}"
        names.add(kept["name"])
    return kept


def _snappy(block: bytes) -> bytes:
    """The block starts with its length, as a varint, and ends in a checksum."""
    length = 0
    for place, byte in enumerate(block[:5]):
        length |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            break
    data: bytes = pa.decompress(block[:-4], length, "snappy", asbytes=True)
    return data


_CODECS: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": bytes,
    b"deflate": lambda block: zlib.decompressobj(-15).decompress(block),
    b"snappy": _snappy,
    b"zstandard": lambda block: pa.input_stream(pa.py_buffer(block), "zstd").read(),
    b"bzip2": bz2.decompress,
    b"xz": lzma.decompress,
}
