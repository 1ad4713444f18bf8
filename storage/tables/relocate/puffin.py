"""A Puffin file: blobs, and then a JSON footer that says where each one is."""

import struct
from dataclasses import dataclass
from typing import Self

import orjson
import pyarrow as pa

from storage.catalog import Json
from storage.tables.relocate.paths import CannotRelocate

MAGIC = b"PFA1"
REFERENCED_FILE = "referenced-data-file"

_TRAILER = struct.Struct("<iI4s")  # The footer's length, flags and the magic.
_COMPRESSED = 1


@dataclass(frozen=True)
class PuffinFile:
    blobs: bytes  # From the file's first byte, so that every offset holds.
    footer: Json

    @classmethod
    def parse(cls, data: bytes, path: str) -> Self:
        try:
            length, flags, magic = _TRAILER.unpack(data[-_TRAILER.size :])
            start = len(data) - _TRAILER.size - length
            if not (magic == data[start - len(MAGIC) : start] == MAGIC):
                raise ValueError("it has no Puffin footer")
            footer = data[start : start + length]
            if flags & _COMPRESSED:
                footer = pa.input_stream(pa.py_buffer(footer), "lz4").read()
            return cls(data[: start - len(MAGIC)], orjson.loads(footer))
        except (struct.error, ValueError, OSError) as error:
            raise CannotRelocate(f"{path} cannot be read: {error}") from None

    @property
    def vectors(self) -> list[Json]:
        """The blobs that name a data file."""
        return [b for b in self.footer["blobs"] if REFERENCED_FILE in b.get("properties", {})]

    def to_bytes(self) -> bytes:
        footer = orjson.dumps(self.footer)
        return self.blobs + MAGIC + footer + _TRAILER.pack(len(footer), 0, MAGIC)
