"""Reads one sheet of an xlsx workbook as rows of text.

openpyxl reads the workbook's structure and styles, but not its rows: its public reader keeps every
row's height in memory, and takes a formula that was never calculated for an empty cell.
`ExcelReader` and `ReadOnlyCell` are undocumented, so pyproject.toml bounds openpyxl's version.
"""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any, BinaryIO

from defusedxml.ElementTree import iterparse
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from storage.errors import BadRequest, OverLimit, StorageError
from storage.messages import _
from storage.uploads.grid import Row
from storage.uploads.limits import MIB, check_extent, check_packing
from storage.uploads.options import NeedsOption, Notes
from storage.uploads.type_inference import WorkbookNumber

# All but the sheets is held in memory, the shared strings above all.
MAX_HELD_BYTES = 128 * MIB
MAX_SHEET_ROWS = 2**20

_ZERO_PADDED = re.compile("0{2,}")
_ROW, _CELL, _VALUE, _FORMULA, _INLINE_TEXT, _SHARED_TEXT, _MERGED = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "c", "v", "f", "is", "si", "mergeCell")
)
_is_date, _is_duration = lru_cache(is_date_format), lru_cache(is_timedelta_format)


class Sheet:
    def __init__(self, file: BinaryIO, size: int, name: str | None) -> None:
        self.notes = Notes()
        with _reading(), warnings.catch_warnings(action="ignore"):
            _check_archive(file, size)
            self._reader = _Reader(file, read_only=True, keep_links=False)
            self._reader.read()
            self._parts = {s.name: part.target for s, part in self._reader.parser.find_sheets()}
        self._book = self._reader.wb
        self._sheet = self._choose(name)

    def rows(self) -> Iterator[Row]:
        return self._rows(self._sheet)

    def _choose(self, name: str | None) -> Any:
        sheets = {sheet.title: sheet for sheet in self._book.worksheets}
        if name is not None:
            if name not in sheets:
                why = _("There is no sheet {name!r}, only {sheets}.")
                raise NeedsOption("sheet", why, name=name, sheets=_listed(sheets))
            return sheets[name]
        visible = (sheet for sheet in sheets.values() if sheet.sheet_state == "visible")
        filled = {s.title: s for s in visible if any(row.filled for row in self._rows(s))}
        if len(filled) > 1:
            why = _("The workbook has {sheets}. Set sheet to one.")
            raise NeedsOption("sheet", why, sheets=_listed(filled))
        if not filled:
            raise BadRequest(_("No visible sheet of the workbook has any rows."))
        [(title, sheet)] = filled.items()
        if len(sheets) > 1:
            note = _("The sheet {title!r} was read. The others are empty or hidden.")
            self.notes.add(note, title=title)
        return sheet

    def _rows(self, sheet: Any) -> Iterator[Row]:
        line, seen, merged_down = 0, 0, None
        with _reading(), self._reader.archive.open(self._parts[sheet.title]) as source:
            for __, element in iterparse(source):
                if element.tag == _ROW:
                    if (seen := seen + 1) > MAX_SHEET_ROWS:
                        why = _("A sheet has at most {most:,} rows.")
                        raise OverLimit(why.format(most=MAX_SHEET_ROWS))
                    line = int(float(element.get("r", line + 1)))
                    yield Row(line, self._cells(sheet, element))
                    element.clear()
                elif element.tag == _MERGED and not merged_down:
                    __, top, __, bottom = range_boundaries(element.get("ref"))
                    merged_down = element.get("ref") if top != bottom else None
        if merged_down:
            note = _("Of merged cells, as in {cells}, only the first has a value.")
            self.notes.add(note, cells=merged_down)

    def _cells(self, sheet: Any, row: Any) -> list[str | None]:
        texts, column = {}, 0
        for cell in row.iterfind(_CELL):
            column = coordinate_to_tuple(place)[1] if (place := cell.get("r")) else column + 1
            if (value := self._value(cell)) is not None:
                styled = ReadOnlyCell(sheet, 0, column, value, style_id=int(cell.get("s") or 0))
                texts[column] = _text(styled, self._book.epoch)
        check_extent(columns=(width := max(texts, default=0)))
        return [texts.get(column) for column in range(1, width + 1)]

    def _value(self, cell: Any) -> Any:
        kind, text = cell.get("t", "n"), cell.findtext(_VALUE)
        if not text and kind != "str" and cell.find(_FORMULA) is not None:
            why = _(
                "Cell {cell} has a formula that was never calculated. Open the workbook in a "
                "spreadsheet program, and save it again."
            )
            raise BadRequest(why.format(cell=cell.get("r")))
        match kind:
            case "inlineStr":
                inline = cell.find(_INLINE_TEXT)
                return None if inline is None else Text.from_tree(inline).content
            case "n" if text:
                return float(text) if re.search("[.eE]", text) else int(text)
            case "s" if text:
                return self._reader.shared_strings[int(text)]
            case "b" if text:
                return bool(int(text))
            case "d" if text:
                return from_ISO8601(text)
        return text or None


class _Reader(ExcelReader):
    """Keeps shared text as it is stored. openpyxl deletes every `x005F_`, escape or not."""

    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName.removeprefix("/")) as source:
                for __, element in iterparse(source):
                    if element.tag == _SHARED_TEXT:
                        self.shared_strings.append(Text.from_tree(element).content)
                        element.clear()


def _text(cell: Any, epoch: datetime) -> str:
    if type(value := cell.value) in (int, float) and _is_date(cell.number_format):
        try:
            value = from_excel(value, epoch, timedelta=_is_duration(cell.number_format))
        except (OverflowError, ValueError):
            return "#VALUE!"
    match value:
        case bool():
            return str(value).lower()
        case int() | float() if value % 1 == 0 and abs(value) < 10**15:
            padded = _ZERO_PADDED.fullmatch(cell.number_format)
            return f"{int(value):0{len(padded[0]) if padded else 1}d}"
        case float():
            return WorkbookNumber(value)
        case datetime() if value.time() == time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case date() | time():
            return str(value.isoformat())
        case timedelta():
            minutes, seconds = divmod(abs(value).total_seconds(), 60)
            sign = "-" if value.days < 0 else ""
            clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
            return sign + clock.removesuffix(".000")
    # An escape is a unit of UTF-16, so two may make one character.
    text: str = unescape(str(value))
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _check_archive(file: BinaryIO, size: int) -> None:
    """Checks the sizes that the archive states. zipfile reads no further than they say."""
    with zipfile.ZipFile(file) as archive:
        parts = {part.filename: part.file_size for part in archive.infolist()}
    if not any(name.endswith("workbook.xml") for name in parts):
        why = _("The file is a zip archive, but not xlsx. Unpack it, or save it as xlsx.")
        raise BadRequest(why)
    check_packing(size, sum(parts.values()))
    held = sum(n for name, n in parts.items() if not re.match("xl/(worksheets|media)/", name))
    if held > MAX_HELD_BYTES:
        why = _("The workbook's text and styles are over {most} MiB. Save it as CSV.")
        raise OverLimit(why.format(most=MAX_HELD_BYTES >> 20))


def _listed(sheets: dict[str, Any]) -> str:
    return ", ".join(map(repr, list(sheets)[:20]))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except Exception as error:  # openpyxl lets through whatever damage causes.
        why = _("The workbook is damaged: {error!s:.200}. Save it again.")
        raise BadRequest(why.format(error=error)) from None
