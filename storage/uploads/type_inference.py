"""Infers the types of columns of text. A first pass sees every value, and a second converts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import BadValue
from storage.messages import _, join
from storage.rows.csv_reader import read_column
from storage.uploads.grid import MISSING, Grid, Row
from storage.uploads.options import (
    DATES,
    DECIMALS,
    ExaminedFile,
    NeedsOption,
    Notes,
    Options,
    bad_line,
)
from storage.uploads.value_formats import (
    BooleanFormat,
    CodeDetector,
    DateFormat,
    NumberFormat,
    ValueFormat,
    matches,
)


class WorkbookNumber(str):
    """A fraction that a workbook holds as a number, so that its point is surely a point."""

    __slots__ = ()


@dataclass(frozen=True)
class Example:
    line: int
    text: str

    def __str__(self) -> str:
        return _("line {line} has {text!r:.60}").format(line=self.line, text=self.text)


class ColumnProfile:
    """The formats that every value of one column fits."""

    def __init__(self) -> None:
        self.formats: list[ValueFormat] = [
            BooleanFormat(),
            *map(NumberFormat, DECIMALS),
            *map(DateFormat, DATES),
        ]
        self.used = self.is_stored = False
        self.code_detector = CodeDetector()
        self.deciding_values: dict[ValueFormat, Example] = {}
        self.first: Example | None = None
        self.misfit: Example | None = None  # the value that left no format
        self.missing: Example | None = None

    def see(self, cells: Sequence[str | None], block: list[Row]) -> None:
        if not self.formats:
            return
        trimmed = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))

        def example(text: str) -> Example:
            return Example(block[pc.index(trimmed, text).as_py()].line, text)

        if not self.missing and len(marks := trimmed.filter(matches(trimmed, MISSING.pattern))):
            self.missing, self.used = example(marks[0].as_py()), True
        if not len(texts := _values(trimmed).drop_null()):
            return
        self.used, self.first = True, self.first or example(texts[0].as_py())
        self.is_stored = self.is_stored or WorkbookNumber in set(map(type, cells))
        self.code_detector.see(texts)
        misfits = []
        for fmt in list(self.formats):
            if (misfit := fmt.misfit(texts)) is not None:
                self.formats.remove(fmt)
                misfits.append(example(misfit))
            elif fmt.deciding_value and fmt not in self.deciding_values:
                self.deciding_values[fmt] = example(fmt.deciding_value)
        if self.is_stored:
            self.formats = [each for each in self.formats if each.convention != "comma"]
        if not self.formats:
            self.misfit = max(misfits, key=lambda misfit: misfit.line)


def _values(trimmed: pa.Array) -> pa.Array:
    return pc.if_else(matches(trimmed, f"|{MISSING.pattern}"), None, trimmed)


def read_grid(
    name: str, grid: Callable[[], Grid], options: Options, notes: Notes, *, commas: bool = False
) -> ExaminedFile:
    """`commas` says that they separate the fields, which makes a decimal comma unlikely."""
    first = grid()
    profiles, row_count = [ColumnProfile() for _ in range(first.width)], 0
    for block in first.blocks():
        row_count += len(block)
        for profile, cells in zip(profiles, _columns(block), strict=True):
            profile.see(cells, block)
    names = first.names([profile.used for profile in profiles])
    chooser = _FormatChooser(profiles, options, commas)
    chosen = {at: chooser.choose(name, profiles[at]) for at, name in names.items()}
    shape = options.shape({names[at]: s.type if s else "string" for at, s in chosen.items()})

    def batches() -> Iterator[pa.RecordBatch]:
        for block in grid().blocks():
            cells = _columns(block)
            fields = zip(chosen.items(), shape.arrow, strict=True)
            arrays = [_convert(cells[at], how, field, block) for (at, how), field in fields]
            yield pa.RecordBatch.from_arrays(arrays, schema=shape.arrow)

    return ExaminedFile(name, shape, row_count, (*notes, *first.notes, *chooser.notes), batches)


def _columns(block: list[Row]) -> list[tuple[str | None, ...]]:
    return list(zip(*(row.cells for row in block), strict=True))


class _FormatChooser:
    """Settles a column that fits twin formats: by the option, or by the file's other columns."""

    def __init__(self, profiles: list[ColumnProfile], options: Options, commas: bool) -> None:
        self.notes = Notes()
        self._options, self._commas = options, commas
        proofs = (s for s in profiles if len(s.formats) == 1 and not s.is_stored)
        self._proven = {
            each.convention for s in proofs for each in s.formats if each.deciding_value
        }

    def choose(self, name: str, profile: ColumnProfile) -> ValueFormat | None:
        if self._options.types.get(name) == "string" or not profile.first:
            return None
        if name not in self._options.types and (codes := profile.code_detector.codes):
            self.notes.add(
                _(
                    "{name!r} is text, because it has both {one} and {other}, as codes do. If "
                    "they are numbers, set its type."
                ),
                name=name,
                one=codes[0],
                other=codes[1],
            )
            return None
        fmt = self._settle(name, profile) if profile.formats else None
        if fmt and fmt.type == "string":
            self.notes.add(_("{name!r} is text: its numbers have too many digits."), name=name)
            return None
        if fmt and profile.missing:
            self.notes.add(
                _("In {name!r}, {missing}. Such values were read as null."),
                name=name,
                missing=profile.missing,
            )
        odd = profile.misfit
        if odd and name not in self._options.types and (odd != profile.first or _is_figure(odd)):
            self.notes.add(_("{name!r} is text, because {odd}."), name=name, odd=odd)
        return fmt

    def _settle(self, name: str, profile: ColumnProfile) -> ValueFormat:
        one, *twins = profile.formats
        if not one.deciding_value or (profile.is_stored and not twins):
            return one
        seen, by_name = profile.deciding_values[one], {s.convention: s for s in profile.formats}
        if asked := getattr(self._options, one.option):
            if asked not in by_name:
                raise NeedsOption(
                    one.option,
                    _(
                        "{option} is {asked}, but {name!r} can be read only as {convention} "
                        "({seen}). Change the option, or give the column the type string."
                    ).format(
                        option=one.option,
                        asked=asked,
                        name=name,
                        convention=one.convention,
                        seen=seen,
                    ),
                )
            return by_name[asked]
        if not twins:
            return one
        either = _("Set {option} to {choices}.").format(
            option=one.option, choices=join(_(" or "), by_name)
        )
        proven = self._proven & by_name.keys()
        if len(proven) == 1:
            convention, why = proven.pop(), _("as the file's other columns are")
        elif not proven and "." in seen.text[:5] and (self._commas or one.option == "dates"):
            convention, why = one.convention, _("as is usual in such a file")
        else:
            readings = (each.plain(pa.array([seen.text]))[0].as_py() for each in by_name.values())
            raise NeedsOption(
                one.option,
                _("In {name!r}, {seen}, which may be {readings}. {either}").format(
                    name=name, seen=seen, readings=join(_(" or "), readings), either=either
                ),
            )
        self.notes.add(
            _("In {name!r}, {seen}. It was read as {convention}, {why}. {either}"),
            name=name,
            seen=seen,
            convention=convention,
            why=why,
            either=either,
        )
        return by_name[convention]


def _is_figure(seen: Example) -> bool:
    return bool(Row(seen.line, [seen.text]).figures)


def _convert(
    cells: Sequence[str | None], fmt: ValueFormat | None, field: pa.Field, block: list[Row]
) -> pa.Array:
    if pa.types.is_string(field.type):
        texts = [cell or None for cell in cells]
    else:
        values = _values(pc.utf8_trim_whitespace(pa.array(cells, pa.string())))
        if fmt and values.null_count < len(values):
            values = fmt.plain(values)
            if fmt.type == "date" and pa.types.is_timestamp(field.type):
                values = pc.binary_join_element_wise(values, "T00:00:00", "")
        texts = values.to_pylist()
    try:
        return read_column(tuple(texts), field, 0)
    except BadValue as error:
        raise bad_line(block[(error.row or 1) - 1].line, error) from None
