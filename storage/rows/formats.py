"""Reads a body of CSV, JSON Lines, Parquet or Arrow as rows of a known shape."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from email.message import Message
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import BadRequest, OverLimit
from storage.messages import _
from storage.rows.arrays import leaves
from storage.rows.arrow_messages import MAGIC, refuse_large_batches
from storage.rows.batches import MAX_ROW_BYTES, within_limits
from storage.rows.codec import LINE_TOO_LONG, conform, from_json_lines
from storage.rows.csv_reader import read_csv
from storage.rows.parquet_reader import ParquetReader
from storage.rows.shape import Shape

_CHUNK_BYTES = 2**20
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CHARSETS = {
    **dict.fromkeys(("utf-8", "utf8", "us-ascii"), "utf-8"),
    "utf-16": "utf-16-le",
    "utf-16le": "utf-16-le",
    "utf-16be": "utf-16-be",
    "iso-8859-1": "cp1252",
    "windows-1252": "cp1252",
}


def read_body(file: BinaryIO, media_type: str, shape: Shape) -> pa.RecordBatchReader:
    """Streams the file, which must stay open. The media type may carry parameters."""
    header = Message()
    header["Content-Type"] = media_type
    if (kind := header.get_content_type()) not in _READERS:
        why = _("Cannot read {type!r}. Send one of: {types}.")
        raise BadRequest(why.format(type=media_type[:80], types=", ".join(MEDIA_TYPES)))
    file.seek(0)
    return _READERS[kind](file, header.get_content_charset(), shape)


def _csv(file: BinaryIO, charset: str | None, shape: Shape) -> pa.RecordBatchReader:
    return read_csv(split_lines(_decoded(file, charset)), shape)


def _json_lines(file: BinaryIO, charset: str | None, shape: Shape) -> pa.RecordBatchReader:
    return from_json_lines((text.encode() for text in _decoded(file, charset)), shape)


def _parquet(file: BinaryIO, charset: str | None, shape: Shape) -> pa.RecordBatchReader:
    with reading_as("Parquet"):
        refuse_nanoseconds(file)
        source = ParquetReader(file)
        return _conformed("Parquet", source.schema, source.batches(), shape)


def _arrow(file: BinaryIO, charset: str | None, shape: Shape) -> pa.RecordBatchReader:
    is_file = file.read(len(MAGIC)) == MAGIC
    with reading_as("Arrow"):
        refuse_large_batches(file, is_file=is_file)
        file.seek(0)
        if is_file:
            source = pa.ipc.open_file(file)
            batches = map(source.get_batch, range(source.num_record_batches))
            return _conformed("Arrow", source.schema, batches, shape)
        stream = pa.ipc.open_stream(file)
        return _conformed("Arrow", stream.schema, _whole_stream(stream, file), shape)


def _whole_stream(stream: pa.RecordBatchReader, file: BinaryIO) -> Iterator[pa.RecordBatch]:
    yield from stream
    if file.read(1):
        raise BadRequest(_("More bytes follow the end of the Arrow stream. Send one stream."))


def _conformed(
    name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], shape: Shape
) -> pa.RecordBatchReader:
    def guarded(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        with reading_as(name):  # damage in the schema shows only once its values are cast
            yield from rows

    rows = conform(pa.RecordBatchReader.from_batches(schema, checked(batches)), shape)
    return pa.RecordBatchReader.from_batches(shape.arrow, guarded(rows))


def checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Validates the batches of a user's file, and cuts them to size."""

    def validated() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            batch.validate(full=True)  # Arrow trusts offsets and UTF-8 until asked
            yield batch

    return within_limits(validated())


@contextmanager
def reading_as(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, ArithmeticError, MemoryError) as error:
        why = _("The body is not valid {format}: {error!s:.200}")
        raise BadRequest(why.format(format=name, error=error)) from None


def encoding_of(start: bytes, charset: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if len(start) > 1 and 0 in start[:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    if charset and charset not in _CHARSETS:
        why = _("Cannot read charset {charset!r}. Use one of: {charsets}.")
        raise BadRequest(why.format(charset=charset[:40], charsets=", ".join(_CHARSETS)))
    return _CHARSETS[charset or "utf-8"]


def _decoded(file: BinaryIO, charset: str | None) -> Iterator[str]:
    encoding = encoding_of(file.read(4), charset)
    return decode(file, encoding, _("as in 'text/csv; charset=windows-1252'"))


def decode(file: BinaryIO, encoding: str, how: str) -> Iterator[str]:
    """Decodes the file a piece at a time. `how` tells a user how to name another encoding."""
    file.seek(0)
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        while chunk := file.read(_CHUNK_BYTES):
            yield (text := decoder.decode(chunk))
            line += text.count("\n")
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object[: error.start].count(b"\n")
        why = _(
            "Line {line} is not {encoding} text. Save the file as UTF-8, or name its encoding, "
            "{how}."
        )
        name = encoding.removesuffix("-sig").upper()
        raise BadRequest(why.format(line=line, encoding=name, how=how)) from None


def split_lines(texts: Iterable[str]) -> Iterator[str]:
    """Lines with their endings, which may be LF, CRLF or CR."""
    begun: list[str] = []
    length = 0
    for text in filter(None, texts):
        lines = io.StringIO(text, newline="").readlines()
        if begun and begun[-1].endswith(("\r", "\n")):
            # Only now is it known whether a CR was the whole ending.
            if begun[-1].endswith("\r") and lines[0] == "\n":
                begun.append(lines.pop(0))
            yield "".join(begun)
            begun, length = [], 0
        if lines:
            begun.append(lines[0])
            if (length := length + len(lines[0].rstrip("\r\n"))) > MAX_ROW_BYTES:
                raise OverLimit(LINE_TOO_LONG)
        if len(lines) > 1:
            yield "".join(begun)
            yield from lines[1:-1]
            begun, length = [lines[-1]], len(lines[-1])
    if begun:
        yield "".join(begun)


def refuse_nanoseconds(file: BinaryIO) -> None:
    """Refuses an INT96 time that would be cut short, as it is read in microseconds."""
    coarse = ParquetReader(file)
    for leaf, column in enumerate(coarse.columns):
        if column.physical_type != "INT96":
            continue
        times = (_times(each, leaf) for each in (coarse, ParquetReader(file, int96_unit="ns")))
        for micros, nanos in zip(*times, strict=True):
            # Unchecked, so that it wraps round as the nanoseconds did.
            if not pc.multiply(micros, 1000).equals(nanos):
                why = _("Column {path!r} has a time finer than a microsecond. Round it.")
                raise BadRequest(why.format(path=column.path))


def _times(source: ParquetReader, leaf: int) -> Iterator[pa.Array]:
    for batch in source.batches([leaf]):
        yield from (times.cast(pa.int64()) for times in leaves(batch[0]))


_READERS: dict[str, Callable[[BinaryIO, str | None, Shape], pa.RecordBatchReader]] = {
    "text/csv": _csv,
    "application/x-ndjson": _json_lines,
    "application/jsonl": _json_lines,
    "application/vnd.apache.parquet": _parquet,
    "application/x-parquet": _parquet,
    "application/vnd.apache.arrow.stream": _arrow,
    "application/vnd.apache.arrow.file": _arrow,
}
MEDIA_TYPES = tuple(_READERS)
