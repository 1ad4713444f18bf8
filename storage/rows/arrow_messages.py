"""Measures the messages of an Arrow stream or file before Arrow unpacks each of them whole."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from storage.errors import OverLimit
from storage.messages import _
from storage.rows.batches import MAX_UNPACKED_AT_ONCE, MIB

MAGIC = b"ARROW1"
MAX_HEADER_BYTES = 16 * MIB

# Positions of fields, and kinds of message, in Arrow's Message.fbs and File.fbs.
_KIND, _HEADER, _BODY_LENGTH = 1, 2, 3
_DICTIONARY, _RECORDS = 2, 3
_DICTIONARY_ID, _DICTIONARY_DATA, _IS_DELTA = 0, 1, 2
_NODES, _BUFFERS, _COMPRESSION = 1, 2, 3
_DICTIONARY_BLOCKS, _RECORD_BLOCKS = 2, 3


def refuse_large_batches(file: BinaryIO, *, is_file: bool) -> None:
    """Counts a batch with the dictionaries that are held beside it. Raises ValueError at damage."""
    dictionaries: dict[int, int] = {}
    try:
        for message, body in _of_file(file) if is_file else _of_stream(file):
            kind, size = message.number(_KIND, "B"), message.number(_BODY_LENGTH, "q")
            if kind == _RECORDS:
                size = max(size, _unpacked(message.table(_HEADER), file, body))
            elif kind == _DICTIONARY:
                header = message.table(_HEADER)
                key = header.number(_DICTIONARY_ID, "q")
                size = max(size, _unpacked(header.table(_DICTIONARY_DATA), file, body))
                earlier = dictionaries.get(key, 0) * header.number(_IS_DELTA, "?")
                dictionaries[key], size = earlier + size, 0
            if (size := size + sum(dictionaries.values())) > MAX_UNPACKED_AT_ONCE:
                why = _(
                    "A record batch unpacks to {size:,} bytes. The limit is {most} MiB. Write "
                    "smaller batches, as with max_chunksize."
                )
                raise OverLimit(why.format(size=size, most=MAX_UNPACKED_AT_ONCE // MIB))
    except struct.error:
        raise ValueError("a message is damaged or cut short") from None


def marks_its_end(file: BinaryIO) -> bool:
    """Whether it is a file, which has a footer, or a stream with the mark that is optional."""
    file.seek(0)
    if file.read(len(MAGIC)) == MAGIC:
        return True
    with suppress(struct.error):
        return _message(file, max(map(_end_of, _of_stream(file)), default=0)) is None
    return False


def _end_of(found: tuple["_Table", int]) -> int:
    message, body = found
    return body + max(0, message.number(_BODY_LENGTH, "q"))


def _unpacked(batch: "_Table", file: BinaryIO, body: int) -> int:
    """Values that take no bytes, such as nulls, count as one byte each."""
    size = 0
    if batch.has(_COMPRESSION):
        for offset, length in batch.structs(_BUFFERS, "qq"):
            # Each buffer starts with its unpacked length, or -1 if it is not packed.
            size += max(length, _read(file, body + offset, "q") if length else 0)
    return int(max([size, *(values for values, __ in batch.structs(_NODES, "qq"))]))


def _of_stream(file: BinaryIO) -> Iterator[tuple["_Table", int]]:
    at, end = 0, file.seek(0, io.SEEK_END)
    while at < end and (found := _message(file, at)):
        yield found
        at = _end_of(found)


def _of_file(file: BinaryIO) -> Iterator[tuple["_Table", int]]:
    end = file.seek(-len(MAGIC) - 4, io.SEEK_END)
    length = _read(file, end, "i")
    footer = _root(file, end - length, length)
    for blocks in (_DICTIONARY_BLOCKS, _RECORD_BLOCKS):
        for at, header_length, __ in footer.structs(blocks, "qi4xq"):
            if found := _message(file, at):
                yield found[0], at + header_length


def _message(file: BinaryIO, at: int) -> tuple["_Table", int] | None:
    """The message at a position, and where its body starts. None at the mark of the end."""
    if (length := _read(file, at, "i")) == -1:
        length = _read(file, at := at + 4, "i")
    return (_root(file, at + 4, length), at + 4 + length) if length else None


def _root(file: BinaryIO, at: int, length: int) -> "_Table":
    if at < 0 or not 0 < length <= MAX_HEADER_BYTES:
        raise struct.error
    file.seek(at)
    data = file.read(length)
    return _Table(data, struct.unpack_from("<I", data)[0])


def _read(file: BinaryIO, at: int, layout: str) -> int:
    file.seek(at)
    return int(struct.unpack(f"<{layout}", file.read(struct.calcsize(layout)))[0])


class _Table:
    """A table of FlatBuffers, whose fields are found by their positions in the schema."""

    def __init__(self, data: bytes, at: int) -> None:
        self._data, self._at = data, at
        self._index = at - self._get("i", at)

    def has(self, field: int) -> bool:
        return self._place(field) != self._at

    def number(self, field: int, layout: str) -> int:
        return self._get(layout, self._place(field)) if self.has(field) else 0

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self._target(field))

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        if not self.has(field):
            return iter(())
        at, each = self._target(field), struct.Struct(f"<{layout}")
        return each.iter_unpack(self._data[at + 4 : at + 4 + self._get("I", at) * each.size])

    def _target(self, field: int) -> int:
        return (place := self._place(field)) + self._get("I", place)

    def _place(self, field: int) -> int:
        is_listed = (entry := 4 + 2 * field) < self._get("H", self._index)
        return self._at + (self._get("H", self._index + entry) if is_listed else 0)

    def _get(self, layout: str, at: int) -> int:
        return int(struct.unpack_from(f"<{layout}", self._data, at)[0])
