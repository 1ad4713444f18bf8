"""Converts rows between JSON and Arrow. A value that does not fit is refused, never altered."""

import io
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import orjson
import pyarrow as pa

from storage.catalog.interface import Json
from storage.errors import BadValue, OverLimit
from storage.messages import _
from storage.rows.arrays import build
from storage.rows.batches import BATCH_ROWS, MAX_ROW_BYTES, rebatch, rows_that_fit
from storage.rows.casts import LosslessCast
from storage.rows.fast_parsing import read_json_block
from storage.rows.json_values import as_fragment, as_python, json_text, json_values
from storage.rows.shape import HOLDS_JSON, Shape
from storage.rows.values import load_json, parser

BLOCK_BYTES = 4 * 2**20
LINE_TOO_LONG = _("A line is over {n} MiB. Send one row a line.").format(n=MAX_ROW_BYTES >> 20)


def from_records(records: Sequence[Mapping[str, Any]], shape: Shape) -> pa.Table:
    return read_records(records, shape).read_all()


def read_records(records: Sequence[Mapping[str, Any]], shape: Shape) -> pa.RecordBatchReader:
    step = min(BATCH_ROWS, rows_that_fit(shape.arrow))
    batches = (
        _parse_rows(records[start : start + step], shape, start)
        for start in range(0, len(records), step)
    )
    return pa.RecordBatchReader.from_batches(shape.arrow, batches)


def from_json_lines(chunks: Iterable[bytes], shape: Shape) -> pa.RecordBatchReader:
    """Parses one object a line, from chunks that are cut anywhere. A blank line is no row."""

    def batches() -> Iterator[pa.RecordBatch]:
        rows = 0
        for block in whole_lines(chunks, rows_that_fit(shape.arrow)):
            if not rows:
                block = block.removeprefix(BOM_UTF8)
            # Arrow's reader cannot tell an absent key from a null.
            batch = read_json_block(block, shape.arrow) if shape.defaulted is None else None
            if batch is None:
                lines = (line for line in block.split(b"\n") if line.strip())
                batch = _parse_rows(lines, shape, rows, _load_line)
            if batch.num_rows:
                rows += batch.num_rows
                yield batch

    return pa.RecordBatchReader.from_batches(shape.arrow, batches())


def to_records(rows: pa.RecordBatch | pa.Table) -> list[Json]:
    return _records(rows, as_python)


def to_json_lines(rows: pa.RecordBatch | pa.Table) -> bytes:
    lines = bytearray()  # orjson over-allocates each result, so do not hold them all to join
    for record in _records(rows, as_fragment):
        lines += orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    return bytes(lines)


def _records(rows: pa.RecordBatch | pa.Table, from_json_text: Callable[[str], Any]) -> list[Json]:
    def values(array: pa.Array, field: pa.Field) -> list[Any]:
        if field.metadata == HOLDS_JSON:
            return [text and from_json_text(text) for text in array.to_pylist()]
        return json_values(array)

    names, fields = rows.schema.names, list(rows.schema)
    return [
        dict(zip(names, row, strict=True))
        for batch in (rows.to_batches() if isinstance(rows, pa.Table) else [rows])
        for row in zip(*map(values, batch.columns, fields), strict=True)
    ]


def conform(reader: pa.RecordBatchReader, shape: Shape) -> pa.RecordBatchReader:
    """Matches columns by name and casts without loss. An absent one is null, or its default."""
    cast = LosslessCast()
    cast.sources(list(reader.schema), list(shape.arrow))

    def batches() -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in rebatch(reader, min(BATCH_ROWS, rows_that_fit(shape.arrow))):
            try:
                fitted = cast.batch(batch, shape.arrow)
            except BadValue:
                raise _first_misfit(batch, shape, rows) from None
            rows += batch.num_rows
            yield fitted

    return pa.RecordBatchReader.from_batches(shape.arrow, batches())


def _first_misfit(batch: pa.RecordBatch, shape: Shape, rows_before: int) -> BadValue:
    errors: dict[int, BadValue] = {}

    def fails(length: int) -> bool:
        try:
            LosslessCast().batch(batch.slice(0, length), shape.arrow)
        except BadValue as error:
            errors[length] = error
        return length in errors

    row = bisect_left(range(batch.num_rows + 1), True, lo=1, key=fails)
    return errors[row].in_row(rows_before + row)


def _parse_rows(
    rows: Iterable[Any], shape: Shape, rows_before: int, load: Callable[[Any], Any] | None = None
) -> pa.RecordBatch:
    kind = pa.struct(shape.arrow)
    parse = parser(pa.field("row", kind, nullable=False))
    json_columns = [column.name for column in shape.columns if column.json_type]
    parsed = []
    for number, row in enumerate(rows, rows_before + 1):
        try:
            record = load(row) if load else row
            parsed.append(parse(_with_json_text(record, json_columns) if json_columns else record))
        except BadValue as error:
            raise error.in_row(number) from None
    return pa.RecordBatch.from_struct_array(build(parsed, kind))


def _with_json_text(record: Any, names: list[str]) -> Any:
    for name in names if isinstance(record, Mapping) else ():
        if isinstance(record.get(name), dict | list):
            try:
                record = {**record, name: json_text(record[name])}
            except BadValue as error:
                raise error.inside(name) from None
    return record


def _load_line(line: bytes) -> Any:
    try:
        return load_json(line.decode())
    except UnicodeDecodeError:
        raise BadValue(_("the line is not UTF-8")) from None


def whole_lines(chunks: Iterable[bytes], max_lines: int) -> Iterator[bytes]:
    """Blocks of about BLOCK_BYTES at most, that end where a line does."""
    for block in _blocks(chunks):
        if block.count(b"\n") <= max_lines:
            yield block
            continue
        lines = io.BytesIO(block)
        while some := b"".join(islice(lines, max_lines)):
            yield some


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    searched = BLOCK_BYTES
    for chunk in chunks:
        held += chunk
        while len(held) > searched:
            end = held.find(b"\n", searched) + 1
            start = held.rfind(b"\n", 0, BLOCK_BYTES) + 1
            if (end - 1 if end else len(held)) - start > MAX_ROW_BYTES:
                raise OverLimit(LINE_TOO_LONG)
            if end:
                yield bytes(held[:end])
                del held[:end]
            searched = BLOCK_BYTES if end else len(held)
    if held:
        yield bytes(held)
