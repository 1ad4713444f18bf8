"""Reads CSV into columns of known types.

Python's reader cannot tell "" from an empty field, and Arrow's passes over a broken quote.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa

from storage.errors import BadRequest, BadValue
from storage.messages import _
from storage.rows.arrays import build
from storage.rows.batches import BATCH_ROWS, MAX_ROW_BYTES, rows_that_fit
from storage.rows.casts import LosslessCast, check_storable
from storage.rows.codec import BLOCK_BYTES
from storage.rows.fast_parsing import from_text
from storage.rows.shape import Shape, list_columns
from storage.rows.values import NAMED_FLOATS, NUMBER, absent_values, expected, load_json, parser

Fields = list[str | None]

_DELIMITERS = ",;\t|"
# As spreadsheets save them in English, Spanish, Portuguese, French, Italian and German.
TRUE_WORDS = ("true", "verdadero", "verdadeiro", "vrai", "vero", "wahr")
FALSE_WORDS = ("false", "falso", "faux", "falsch")
_BOOLEANS = {
    **dict.fromkeys((*TRUE_WORDS, "t", "yes", "sí", "si", "1"), True),
    **dict.fromkeys((*FALSE_WORDS, "f", "no", "0"), False),
}
_FLOAT_NAMES = {name.lower(): name for name in NAMED_FLOATS}
_FLOAT_NAMES |= {"inf": "Infinity", "-inf": "-Infinity"}
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_QUOTED_TEXT = re.compile('(?:[^"]++|"")*+')


def read_csv(lines: Iterator[str], shape: Shape) -> pa.RecordBatchReader:
    delimiter, names = _header(lines, shape)
    return pa.RecordBatchReader.from_batches(shape.arrow, _batches(lines, delimiter, names, shape))


def _header(lines: Iterator[str], shape: Shape) -> tuple[str, list[str]]:
    line = next((line for line in lines if line.strip()), "")
    # A space after each of the header's delimiters is part of the delimiter, not of the values.
    delimiters = [f"{d} " for d in _DELIMITERS if f"{d} " in line] + list(_DELIMITERS)
    if hint := re.fullmatch(r"sep=([,;\t|])[\r\n]+", line):  # Excel's way to name the delimiter
        delimiters, line = [hint[1]], next(lines, "")
    if not line:
        raise BadRequest(_("The CSV is empty. Its first line must name the columns."))
    known = {name.strip().lower(): name for name in shape.names} | {n: n for n in shape.names}
    readings = {}
    for delimiter in delimiters:
        with suppress(BadValue):
            titles = (title or "" for title in split_record(line, iter(()), delimiter))
            readings[delimiter] = [known.get(t) or known.get(t.strip().lower(), t) for t in titles]
    if not readings:
        raise BadRequest(_("The CSV's header has a quote that is not closed, or text after one."))
    delimiter = max(readings, key=lambda d: len(known.keys() & readings[d]))
    names = readings[delimiter]
    for name in filter(None, names):
        if name not in known:
            why = _("The CSV's first line must name the columns, and {name!r} is not one.")
            raise BadRequest(why.format(name=name[:60]) + " " + list_columns(shape.names))
        if names.count(name) > 1:
            raise BadRequest(_("The CSV's header names {name!r} twice.").format(name=name))
    filled = {*names, *absent_values(shape.arrow)}
    for column in shape.columns:
        if column.required and column.name not in filled:
            why = _("The CSV's header lacks the required column {column!r}.")
            raise BadRequest(why.format(column=column.name))
    return delimiter, names


def split_record(line: str, more: Iterator[str], delimiter: str) -> Fields:
    """One record, where None is an empty field with no quotes. It may go on into `more`."""
    delimiter, padded = delimiter[0], delimiter.endswith(" ")
    if '"' not in line and not padded:
        return [field or None for field in line.rstrip("\r\n").split(delimiter)]
    fields: Fields = []
    at = 0
    while True:
        if line.startswith('"', at):
            text, line, at = _quoted(line, at + 1, more)
            fields.append(text)
            if at < len(line) and not line.startswith((delimiter, "\r", "\n"), at):
                raise BadValue(_('text follows a closing quote; write a quote inside quotes as ""'))
        else:
            end = line.find(delimiter, at)
            end = len(line.rstrip("\r\n")) if end < 0 else end
            if line[at:end].lstrip().startswith('"'):
                raise BadValue(_("a space comes before an opening quote; remove it"))
            fields.append(line[at:end] or None)
            at = end
        if not line.startswith(delimiter, at):
            return fields
        at += 2 if padded and line.startswith(" ", at + 1) else 1


def _quoted(first: str, at: int, more: Iterator[str]) -> tuple[str, str, int]:
    """The text up to the closing quote, the line that this is on, and the position after it."""
    parts, size = [], 0
    for line in chain([first], more):
        match = _QUOTED_TEXT.match(line, at)
        assert match
        parts.append(match[0])
        if match.end() < len(line):
            return "".join(parts).replace('""', '"'), line, match.end() + 1
        at, size = 0, size + len(line)
        if size > MAX_ROW_BYTES:
            break
    raise BadValue(_("a quote is opened and never closed"))


def _batches(
    lines: Iterator[str], delimiter: str, names: list[str], shape: Shape
) -> Iterator[pa.RecordBatch]:
    rows: list[Fields] = []
    done = size = 0
    most = min(BATCH_ROWS, rows_that_fit(shape.arrow))
    for line in lines:
        if line.isspace():
            continue
        try:
            fields = split_record(line, lines, delimiter)
            if fields.count(None) == len(fields):
                if any(column.required and column.name in names for column in shape.columns):
                    continue  # a spreadsheet's empty row: it cannot be a row of this table
                raise BadValue(_("every field is empty; remove the line, or send nulls as JSON"))
            if len(fields) != len(names):
                why = _("found {n} fields where the header has {width}, separated by {delimiter!r}")
                raise BadValue(why.format(n=len(fields), width=len(names), delimiter=delimiter))
        except BadValue as error:
            raise error.in_row(done + len(rows) + 1) from None
        rows.append(fields)
        size += sum(map(len, filter(None, fields))) + len(fields)
        if len(rows) == most or size > BLOCK_BYTES:
            yield _batch(rows, names, shape, done)
            rows, done, size = [], done + len(rows), 0
    if rows:
        yield _batch(rows, names, shape, done)


def _batch(rows: list[Fields], names: list[str], shape: Shape, done: int) -> pa.RecordBatch:
    given, columns, errors = {}, [], []
    for name, texts in zip(names, zip(*rows, strict=True), strict=True):
        given[name] = texts
        if not name and any(texts):
            row = done + 1 + next(i for i, text in enumerate(texts) if text)
            raise BadValue(_("a value is under no column name"), row=row)
    for field in shape.arrow:
        if field.name not in given and absent_values([field]):
            try:
                columns.append(LosslessCast().absent(field, len(rows)))
            except BadValue as error:
                raise error.inside(field.name) from None
            continue
        try:
            columns.append(read_column(given.get(field.name, (None,) * len(rows)), field, done))
        except BadValue as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: error.row or 0)
    return pa.RecordBatch.from_arrays(columns, schema=shape.arrow)


def read_column(texts: tuple[str | None, ...], field: pa.Field, done: int) -> pa.Array:
    with suppress(BadValue, UnicodeError):
        array = pa.array(texts, pa.string())
        check_storable(array)
        array = array if field.type == array.type else from_text(array, field.type)
        if array is not None and (field.nullable or not array.null_count):
            return array
    parse, values = parser(field), []
    for row, text in enumerate(texts, done + 1):
        try:
            values.append(parse(_json_value(text, field.type)))
        except BadValue as error:
            raise error.inside(field.name).in_row(row) from None
    return build(values, field.type)


def _json_value(text: str | None, kind: pa.DataType) -> Any:
    if text is None or pa.types.is_string(kind) or (not text and pa.types.is_binary(kind)):
        return text
    if not (text := text.strip()):
        return None
    if pa.types.is_nested(kind):
        return load_json(text)
    if pa.types.is_boolean(kind):
        return _BOOLEANS.get(text.lower(), text)
    if pa.types.is_floating(kind) and text.lower() in _FLOAT_NAMES:
        return _FLOAT_NAMES[text.lower()]
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        if len(text) > 1000 or not NUMBER.fullmatch(text):
            raise expected(_("a number with a point for decimals and no grouping"), text)
        if pa.types.is_integer(kind) and _MAYBE_THOUSANDS.fullmatch(text):
            raise expected(_("a whole number with no point or grouping"), text)
        number = Decimal(text)
        return int(number) if number and text.lstrip("+-").isdigit() else number
    return text
