"""Dumps and gzips a document, at a cost that hardly grows with the table's history.

A commit adds to the end of two long lists. So they are written in blocks, and a block that this
process has written before is used again. Each is deflated by itself, and they are joined into one
gzip member, since Java may stop reading after the first of several.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from threading import Lock
from typing import Self

import orjson
from cachetools import LRUCache

from storage.catalog.interface import PARSED_TIMES_LARGER, Json
from storage.catalog.metadata.documents import encode

# A block starts at each snapshot id that this divides, so an expiry changes no later block.
BLOCK_ENTRIES = 31
BUDGET = 48 << 20

_LONG_LISTS = ("snapshots", "snapshot-log")
_GAP = b"\0"  # JSON never holds it.
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LAST_DEFLATE_BLOCK = b"\x03\0"


@dataclass(frozen=True, slots=True)
class _Block:
    entries: list[Json]
    text: bytes
    deflated: bytes

    @classmethod
    def of(cls, text: bytes, entries: list[Json]) -> Self:
        deflater = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=-zlib.MAX_WBITS)
        return cls(entries, text, deflater.compress(text) + deflater.flush(zlib.Z_SYNC_FLUSH))


_COMMA = _Block.of(b",", [])


def _bytes(blocks: list[_Block]) -> int:
    return sum(len(block.text) for block in blocks) * PARSED_TIMES_LARGER + 1000


# By the table's location and the list's name.
_written: LRUCache[tuple[str, str], list[_Block]] = LRUCache(BUDGET, _bytes)
_lock = Lock()


def pack(document: Json) -> tuple[str, bytes]:
    """Returns the text that `dump` gives, and that text gzipped."""
    blocks = list(_blocks(document))
    text = b"".join(block.text for block in blocks)
    trailer = struct.pack("<II", zlib.crc32(text), len(text) % 2**32)
    deflated = (block.deflated for block in blocks)
    return text.decode(), b"".join([_GZIP_HEADER, *deflated, _LAST_DEFLATE_BLOCK, trailer])


def _blocks(document: Json) -> Iterator[_Block]:
    names = [name for name in document if name in _LONG_LISTS]
    outline = document | dict.fromkeys(names, orjson.Fragment(b"[%b]" % _GAP))
    start, *after_each = encode(outline).split(_GAP)
    yield _Block.of(start, [])
    for name, after in zip(names, after_each, strict=True):
        for number, block in enumerate(_list_blocks(document[name], (document["location"], name))):
            yield from (_COMMA, block) if number else (block,)
        yield _Block.of(after, [])


def _list_blocks(entries: list[Json], key: tuple[str, str]) -> list[_Block]:
    with _lock:
        earlier = {block.entries[0]["snapshot-id"]: block for block in _written.get(key, ())}
    starts = [at for at, entry in enumerate(entries) if not entry["snapshot-id"] % BLOCK_ENTRIES]
    blocks = []
    for start, end in pairwise(sorted({0, *starts, len(entries)})):
        own = entries[start:end]
        block = earlier.get(own[0]["snapshot-id"])
        if block and block.entries == own:
            # With these very entries, since comparing an object with itself takes no time.
            blocks.append(_Block(own, block.text, block.deflated))
        else:
            blocks.append(_Block.of(encode(own)[1:-1], own))
    if _bytes(blocks) <= BUDGET:
        with _lock:
            _written[key] = blocks
    return blocks
