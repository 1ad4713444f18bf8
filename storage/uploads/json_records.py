"""Reads JSON objects, one after another or in one array, as rows, and infers their types."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from storage.errors import BadRequest, BadValue, OverLimit
from storage.messages import _, join
from storage.rows.batches import MAX_ROW_BYTES
from storage.rows.codec import from_records
from storage.rows.types import MAX_DEPTH, PRIMITIVES, IcebergType
from storage.rows.values import DATE, JSON_DECODER, parser
from storage.uploads import limits
from storage.uploads.options import ExaminedFile, Notes, Options, bad_line
from storage.uploads.value_formats import Digits

Texts = Callable[[], Iterator[str]]

# Between objects: also comments, and the fence around what was copied from a README.
SPACE = re.compile(r"(?:[\s\ufeff]+|(?://|#).*\n|```\w*)*+")
_DATE = re.compile(DATE)
_TEMPORAL_PARSERS = {
    name: parser(pa.field("", PRIMITIVES[name])) for name in ("date", "timestamp", "timestamptz")
}


def read_records(texts: Texts, options: Options, notes: Notes) -> ExaminedFile:
    root, row_count = _KeyProfile(), 0
    for block in _blocks(texts()):
        limits.check_extent(rows=(row_count := row_count + len(block)))
        for line, record in block:
            root.see(record, line, -1)
    if not root.members:
        raise BadRequest(_("The JSON has no object with a key, so there are no columns."))
    shape = options.shape({key: each.type(key, notes) for key, each in root.members.items()})
    row = {"type": "struct", "fields": shape.to_json()["columns"]}

    def batches() -> Iterator[pa.RecordBatch]:
        for block in _blocks(texts()):
            try:
                yield from from_records([_fit(each, row) for __, each in block], shape).to_batches()
            except BadValue as error:
                raise bad_line(block[(error.row or 1) - 1][0], error) from None

    return ExaminedFile("json", shape, row_count, tuple(notes), batches)


class _KeyProfile:
    """What has been seen under one key."""

    def __init__(self) -> None:
        self.kinds: dict[str, int] = {}  # with the line of the first of each
        self.members: dict[str, _KeyProfile] = {}
        self.element: _KeyProfile | None = None
        self.digits, self.fits_long = Digits(), True

    def see(self, value: Any, line: int, depth: int) -> None:
        if value is not None:
            self.kinds.setdefault(self._kind(value, line, depth), line)

    def _kind(self, value: Any, line: int, depth: int) -> str:
        if isinstance(value, str):
            if len(value) > limits.MAX_CELL_LENGTH:
                raise limits.cell_too_long(_("Line {line}").format(line=line))
            return _temporal_type(value) if _DATE.match(value) else "string"
        if isinstance(value, bool):
            return "boolean"
        if not isinstance(value, dict | list):
            self.digits.add(Decimal(value))
            self.fits_long &= isinstance(value, int) and -(2**63) <= value < 2**63
            return "number"
        if depth >= MAX_DEPTH:
            why = _("Line {line} is nested more than {most} levels deep.")
            raise OverLimit(why.format(line=line, most=MAX_DEPTH))
        if isinstance(value, list):
            self.element = self.element or _KeyProfile()
            for item in value:
                self.element.see(item, line, depth + 1)
            return "list"
        for key, item in value.items():
            if key not in self.members:
                limits.check_extent(columns=len(self.members) + 1)
                self.members[key] = _KeyProfile()
            self.members[key].see(item, line, depth + 1)
        return "struct"

    def type(self, path: str, notes: Notes) -> IcebergType:
        if len(self.kinds) > 1 and not self.kinds.keys() <= {"string", *_TEMPORAL_PARSERS}:
            seen = _("a {kind} on line {line}")
            mixed = join(_(" and "), (seen.format(kind=k, line=n) for k, n in self.kinds.items()))
            notes.add(_("{path!r} is text, because it has {kinds}."), path=path, kinds=mixed)
        match list(self.kinds):
            case ["struct"] if self.members:
                fields = [
                    {"name": key, "type": member.type(f"{path}.{key}", notes)}
                    for key, member in self.members.items()
                ]
                return {"type": "struct", "fields": fields}
            case ["list"] if self.element:
                return {"type": "list", "element": self.element.type(path, notes)}
            case ["number"]:
                return "long" if self.fits_long else self.digits.fraction_type
            case [kind] if kind in PRIMITIVES:
                return kind
        return "string"


def _temporal_type(text: str) -> str:
    for name, parse in _TEMPORAL_PARSERS.items():
        with suppress(BadValue):
            parse(text)
            return name
    return "string"


def _fit(value: Any, kind: IcebergType) -> Any:
    """Where the column is text, any other value becomes its JSON."""
    if isinstance(kind, str):
        return value if kind != "string" or isinstance(value, str | None) else _as_json(value)
    if isinstance(value, list) and kind["type"] == "list":
        return [_fit(item, kind["element"]) for item in value]
    if isinstance(value, dict) and kind["type"] == "struct":
        return value | {f["name"]: _fit(value.get(f["name"]), f["type"]) for f in kind["fields"]}
    return value


def _as_json(value: Any) -> str:
    """Dumps a value. Neither json nor orjson writes both a Decimal and an integer of any size."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(k)}:{_as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_as_json, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def _blocks(texts: Iterator[str]) -> Iterator[list[tuple[int, Any]]]:
    scanner, block, start = _Scanner(texts), [], 0
    for record in scanner.records():
        block.append(record)
        if len(block) == limits.ROWS_AT_ONCE or scanner.taken - start > 2 * limits.MIB:
            yield block
            block, start = [], scanner.taken
    if block:
        yield block


class _Scanner:
    def __init__(self, texts: Iterator[str]) -> None:
        self._texts, self._text, self._at = texts, "", 0
        self._line, self.taken = 1, 0

    def records(self) -> Iterator[tuple[int, Any]]:
        if self._take("["):
            while not self._take("]"):
                yield self._object()
                if not self._take(",") and self._peek() != "]":
                    raise self._expected(_("a comma or the array's end"))
            if self._peek():
                raise self._expected(_("nothing after the array"))
        while self._peek():
            yield self._object()
            self._take(",")

    def _object(self) -> tuple[int, Any]:
        if self._peek() != "{":
            raise self._expected(_("an object, one for each row"))
        while True:
            line = self._line
            try:
                record, end = JSON_DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot fix an error on a whole line.
                if "\n" not in self._text[error.pos :] and self._read_more():
                    continue
                line += self._text.count("\n", self._at, error.pos)
                why = _("Line {line} is not valid JSON: {problem}.")
                raise BadRequest(why.format(line=line, problem=error.msg)) from None
            except BadValue as error:
                raise bad_line(line, error) from None
            except (ValueError, ArithmeticError, RecursionError):
                why = _("Line {line} has a number too long, or nests too deep.")
                raise BadRequest(why.format(line=line)) from None
            self._check_length(end - self._at)
            self._advance(end)
            return line, record

    def _peek(self) -> str:
        while True:
            space = SPACE.match(self._text, self._at)
            assert space
            self._advance(space.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        if found := self._peek() == mark:
            self._advance(self._at + 1)
        return found

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at, self.taken = to, self.taken + to - self._at

    def _read_more(self) -> bool:
        """At least doubles what is held, so that a long row is not parsed over and over."""
        held = self._text[self._at :]
        self._check_length(len(held))
        more = ""
        while len(more) <= len(held) and (text := next(self._texts, None)) is not None:
            more += text
        if more:
            self._text, self._at = held + more, 0
        return bool(more)

    def _check_length(self, of_row: int) -> None:
        if of_row > MAX_ROW_BYTES:
            why = _("The row on line {line} is over {most} MiB.")
            raise OverLimit(why.format(line=self._line, most=MAX_ROW_BYTES >> 20))

    def _expected(self, wanted: str) -> BadRequest:
        found = self._text[self._at : self._at + 20].partition("\n")[0]
        why = _("Line {line}: expected {wanted}, found {found}.")
        found = repr(found) if found else _("the end")
        return BadRequest(why.format(line=self._line, wanted=wanted, found=found))
