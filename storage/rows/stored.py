"""Stored rows as Arrow, by the lossless reading of each value. Input goes through `codec`.

A row's keys that are no column are passed over, and stay where they are stored.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import BadValue
from storage.rows.arrays import build
from storage.rows.canonical import json_values
from storage.rows.casts import LosslessCast
from storage.rows.codec import whole_lines
from storage.rows.json_text import plain_json
from storage.rows.quick import from_text, read_json_block
from storage.rows.readings import MIDNIGHT, UTC_ZONE, stored_parser
from storage.rows.shape import Shape
from storage.rows.values import DATE, expected, inside

# Why each row has no reading, by its index.
Misfits = dict[int, BadValue]

# A double keeps any number of so many digits.
_DOUBLE_DIGITS = 15
_decode = json.JSONDecoder(parse_float=Decimal).decode


def read_stored(chunks: Iterable[bytes], shape: Shape) -> pa.RecordBatchReader:
    """Reads JSON lines, in chunks cut anywhere. Raises BadValue at the first row that has no
    lossless reading."""

    def batches() -> Iterator[pa.RecordBatch]:
        rows = 0
        for block in whole_lines(chunks):
            batch, misfits = read_block(block, shape)
            if misfits:
                first = misfits[index := min(misfits)]
                raise BadValue(first.problem, row=rows + index + 1, column=first.column)
            rows += batch.num_rows
            yield batch

    return pa.RecordBatchReader.from_batches(shape.arrow, batches())


def read_block(block: bytes, shape: Shape) -> tuple[pa.RecordBatch, Misfits]:
    """Of these whole JSON lines, the rows that have a reading, and why the others have none."""
    if (batch := read_json_block(block, shape.arrow, extra_keys=True)) is not None:
        return _with_plain_json(batch, shape), {}
    misfits: Misfits = {}
    lines = [line for line in block.decode().split("\n") if line]
    rows = [_row(line, index, misfits) for index, line in enumerate(lines)]
    columns = [_column([row.get(f.name) for row in rows], f, misfits) for f in shape.arrow]
    if misfits:
        fits = pa.array([index not in misfits for index in range(len(rows))])
        columns = [column.filter(fits) for column in columns]
    return _with_plain_json(pa.RecordBatch.from_arrays(columns, schema=shape.arrow), shape), misfits


def read_as(batch: pa.RecordBatch, shape: Shape) -> pa.RecordBatch:
    """Reads a table's rows as this shape, which may give its columns other types. A column that
    the rows lack is null."""
    if batch.schema == shape.arrow:
        return _with_plain_json(batch, shape)
    columns, names = [], set(batch.schema.names)
    for field in shape.arrow:
        present = field.name in names
        columns.append(_retyped(batch[field.name] if present else pa.nulls(len(batch)), field))
    return _with_plain_json(pa.RecordBatch.from_arrays(columns, schema=shape.arrow), shape)


def _with_plain_json(batch: pa.RecordBatch, shape: Shape) -> pa.RecordBatch:
    """Spells the text of `array` and `object` columns in one way, whoever wrote it."""
    for index, column in enumerate(shape.columns):
        if column.json_type:
            blank = "" if column.required else None
            texts = [
                (plain_json(text) or text or blank) if text is not None else None
                for text in batch[index].to_pylist()
            ]
            batch = batch.set_column(index, shape.arrow.field(index), pa.array(texts, pa.string()))
    return batch


def _row(line: str, index: int, misfits: Misfits) -> dict[str, Any]:
    try:
        row = _decode(line)
    except (ValueError, RecursionError):
        misfits[index] = BadValue("the JSON holds a number too long, or is nested too deep")
        return {}
    if isinstance(row, dict):
        return row
    misfits[index] = expected("an object", row)
    return {}


def _column(values: list[Any], field: pa.Field, misfits: Misfits) -> pa.Array:
    """A value with no reading is null here, and its row is added to the misfits."""
    quick = _quickly(values, field.type)
    if quick is not None and (field.nullable or not quick.null_count):
        return quick
    parse, parsed = stored_parser(field), []
    for index, value in enumerate(values):
        try:
            parsed.append(parse(value))
        except BadValue as error:
            misfits.setdefault(index, inside(field.name, error))
            parsed.append(None)
    return build(parsed, field.type)


def _quickly(values: list[Any], kind: pa.DataType) -> pa.Array | None:
    """Reads a whole column of everyday text and numbers. Any other is left to the rule."""
    found = set(map(type, values)) - {str, type(None)}
    if pa.types.is_nested(kind) or not found <= {int, Decimal}:
        return None
    if found:
        values = [
            f"{v:f}" if type(v) is Decimal else str(v) if type(v) is int else v for v in values
        ]
    texts = pa.array(values, pa.string())
    if pa.types.is_string(kind):
        return texts
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if pa.types.is_date(kind):
        texts = pc.replace_substring_regex(texts, f"^({DATE}){MIDNIGHT}$", r"\1")
    elif pa.types.is_timestamp(kind) and not kind.tz:
        texts = pc.replace_substring_regex(texts, f"{UTC_ZONE}$", "")
    longest = pc.max(pc.binary_length(texts)).as_py() or 0
    may_round = pa.types.is_floating(kind) and longest > _DOUBLE_DIGITS
    return None if may_round else from_text(texts, kind)


def _retyped(array: pa.Array, field: pa.Field) -> pa.Array:
    if array.type == field.type and (field.nullable or not array.null_count):
        return array
    if pa.types.is_timestamp(array.type) and pa.types.is_timestamp(field.type):
        array = array.cast(field.type)  # A time with no zone is read from UTC, and so goes back.
    with suppress(BadValue):
        return LosslessCast().field(array, field)
    misfits: Misfits = {}
    column = _column(json_values(array), field, misfits)
    if misfits:
        raise misfits[min(misfits)]
    return column
