"""Infers the types of columns of text. A first pass sees every value, and a second converts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import BadValue
from storage.messages import _, join
from storage.rows.csv_reader import read_column
from storage.uploads import value_formats
from storage.uploads.grid import MISSING, Grid, Row
from storage.uploads.options import ExaminedFile, NeedsOption, Notes, Options, bad_line
from storage.uploads.value_formats import CodeDetector, ValueFormat, matches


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
        self.formats = value_formats.every_format()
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
    """Infers a shape. `commas` says that they part the fields, so a decimal comma is unlikely."""
    first = grid()
    profiles, row_count = [ColumnProfile() for __ in range(first.width)], 0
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
        proofs = (p.formats[0] for p in profiles if len(p.formats) == 1 and not p.is_stored)
        self._proven = {each.convention for each in proofs if each.deciding_value}

    def choose(self, name: str, profile: ColumnProfile) -> ValueFormat | None:
        if self._options.types.get(name) == "string" or not profile.first:
            return None
        if name not in self._options.types and (codes := profile.code_detector.codes):
            note = _(
                "{name!r} is text, because it has both {short} and {padded}, as codes do. If "
                "they are numbers, set its type."
            )
            self.notes.add(note, name=name, short=codes[0], padded=codes[1])
            return None
        fmt = self._settle(name, profile) if profile.formats else None
        if fmt and fmt.type == "string":
            self.notes.add(_("{name!r} is text: its numbers have too many digits."), name=name)
            return None
        if fmt and profile.missing:
            note = _("In {name!r}, {example}. Such values were read as null.")
            self.notes.add(note, name=name, example=profile.missing)
        odd = profile.misfit
        if odd and name not in self._options.types and (odd != profile.first or _is_figure(odd)):
            self.notes.add(_("{name!r} is text, because {example}."), name=name, example=odd)
        return fmt

    def _settle(self, name: str, profile: ColumnProfile) -> ValueFormat:
        one, *twins = profile.formats
        if not one.deciding_value or (profile.is_stored and not twins):
            return one
        seen, by_name = profile.deciding_values[one], {s.convention: s for s in profile.formats}
        option, about = one.option, {"name": name, "example": seen, "option": one.option}
        if asked := getattr(self._options, option):
            if asked not in by_name:
                why = _(
                    "{option} is {asked}, but {name!r} can be read only as {convention} "
                    "({example}). Change the option, or give the column the type string."
                )
                raise NeedsOption(option, why, asked=asked, convention=one.convention, **about)
            return by_name[asked]
        if not twins:
            return one
        choices = join(_(" or "), by_name)
        about["advice"] = _("Set {option} to {choices}.").format(option=option, choices=choices)
        proven = self._proven & by_name.keys()
        if len(proven) == 1:
            convention, reason = proven.pop(), _("as the file's other columns are")
        elif not proven and "." in seen.text[:5] and (self._commas or option == "dates"):
            convention, reason = one.convention, _("as is usual in such a file")
        else:
            readings = (each.plain(pa.array([seen.text]))[0].as_py() for each in by_name.values())
            why = _("In {name!r}, {example}, which may be {readings}. {advice}")
            raise NeedsOption(option, why, readings=join(_(" or "), readings), **about)
        note = _("In {name!r}, {example}. It was read as {convention}, {reason}. {advice}")
        self.notes.add(note, convention=convention, reason=reason, **about)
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
