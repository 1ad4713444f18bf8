"""Defines an upload's options, its result and its limits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from storage.errors import BadRequest, BadValue
from storage.messages import _
from storage.rows.arrays import BATCH_ROWS
from storage.rows.shape import Shape, no_such_column
from storage.rows.types import MAX_FIELDS, IcebergType

MIB = 2**20
MAX_FILE_BYTES = 1000 * MIB
MAX_ROWS = 100_000_000
MAX_CELL_LENGTH = MIB
MAX_UNPACKED_BYTES = 16 * 1024 * MIB
MAX_RATIO = 200
# A small file may pack as well as it likes.
RATIO_FREE_BYTES = 32 * MIB
ROWS_AT_ONCE = BATCH_ROWS // 8

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "none": "\0"}
ENCODINGS = (
    *("utf-8", "utf-16-le", "utf-16-be", "windows-1252", "windows-1250", "windows-1251"),
    *("mac-roman", "cp850", "cp932", "gb18030", "big5", "cp949"),
)
DECIMALS = ("point", "comma")
DATES = ("day-first", "month-first")


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves it to the file."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # 0: there is none
    first_row: int | None = None
    footer_rows: int | None = None
    decimal: str | None = None
    dates: str | None = None
    types: Mapping[str, IcebergType] = field(default_factory=dict)

    def shape(self, inferred: Mapping[str, IcebergType]) -> Shape:
        if unknown := self.types.keys() - inferred.keys():
            raise NeedsOption("types", no_such_column(min(unknown), list(inferred)))
        types = {**inferred, **self.types}
        return Shape.parse([{"name": name, "type": kind} for name, kind in types.items()])


@dataclass(frozen=True)
class ExaminedFile:
    """What a whole file was found to hold."""

    format: str
    shape: Shape
    row_count: int
    notes: tuple[str, ...]  # all that was skipped, renamed or presumed
    batches: Callable[[], Iterator[pa.RecordBatch]]

    def rows(self) -> pa.RecordBatchReader:
        """Reads the file again, so it must still be open."""
        return pa.RecordBatchReader.from_batches(self.shape.arrow, self.batches())


class Notes(list[str]):
    """What was skipped, renamed or presumed, to be shown to the user."""

    def add(self, message: str, /, **params: object) -> None:
        self.append(message.format(**params))


class NeedsOption(BadRequest):
    """The file can be read in more than one way, or not in the way that was asked."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(problem)
        self.option = option


class OverLimit(BadRequest):
    pass


def check_packing(packed: int, unpacked: int) -> None:
    if unpacked > min(MAX_UNPACKED_BYTES, max(RATIO_FREE_BYTES, packed * MAX_RATIO)):
        raise OverLimit(
            _(
                "The file's {packed:,} bytes unpack to {unpacked:,}. The limit is {most} times its "
                "size, and {other} GiB. Split it, or save it as CSV."
            ).format(
                packed=packed, unpacked=unpacked, most=MAX_RATIO, other=MAX_UNPACKED_BYTES >> 30
            )
        )


def check_extent(*, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        why = _("An upload has at most {most:,} rows. Append the rest afterwards.")
        raise OverLimit(why.format(most=MAX_ROWS))
    if columns > MAX_FIELDS:
        why = _("A table takes at most {most:,} columns, not {columns:,}.")
        raise OverLimit(why.format(most=MAX_FIELDS, columns=columns))


def cell_too_long(place: str) -> OverLimit:
    return OverLimit(
        _("{place} has a value of over {most:,} characters. Shorten it.").format(
            place=place, most=MAX_CELL_LENGTH
        )
    )


def bad_line(line: int, error: BadValue) -> BadRequest:
    why = _("Line {line}: {problem}.")
    if error.column:
        why = _("Line {line}, column {column!r}: {problem}.")
    return BadRequest(why.format(line=line, column=error.column, problem=error.problem))
