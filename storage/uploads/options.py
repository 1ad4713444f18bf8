"""Defines the options that say how to read an upload, and the result of reading it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from storage.errors import BadRequest, BadValue
from storage.messages import _
from storage.rows.shape import Shape, no_such_column
from storage.rows.types import IcebergType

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
    # The names in `types` that the file need not have.
    optional: frozenset[str] = frozenset()

    def shape(self, inferred: Mapping[str, IcebergType]) -> Shape:
        if unknown := self.types.keys() - inferred.keys() - self.optional:
            raise NeedsOption("types", no_such_column(min(unknown), list(inferred)))
        types = {name: self.types.get(name, kind) for name, kind in inferred.items()}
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

    def __init__(self, option: str, problem: str, /, **params: object) -> None:
        super().__init__(problem.format(**params) if params else problem)
        self.option = option


def bad_line(line: int, error: BadValue) -> BadRequest:
    why = _("Line {line}: {problem}.")
    if error.column:
        why = _("Line {line}, column {column!r}: {problem}.")
    return BadRequest(why.format(line=line, column=error.column, problem=error.problem))
