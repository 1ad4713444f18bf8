"""Finds the table in a grid of cells: below its titles, and above its totals and notes."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, pairwise
from typing import NamedTuple, NoReturn

from storage.errors import BadRequest
from storage.messages import _
from storage.rows.types import MAX_NAME_LENGTH
from storage.uploads.limits import MAX_CELL_LENGTH, MIB, ROWS_AT_ONCE, cell_too_long, check_extent
from storage.uploads.options import NeedsOption, Notes, Options

SAMPLE_ROWS = 100
MAX_FOOTER_ROWS = 50

# These mean "no value" among numbers or dates. Among text they are text: NA is Namibia.
MISSING = re.compile(
    r"(?i:n/?a|null|none)|\\N|[-–—]|#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NU(?:M|LL)!)"
    r"|#(?:N/D|¡(?:DIV/0|VALOR|REF|NUM|NULO)!|¿NOMBRE\?)"  # Excel's errors in Spanish
)
_FIGURE = re.compile(r"[-+($€£]*\d[\d\s.,:/'TZ+-]*[%)€]?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_TOTAL = re.compile(
    r"(?i)(?:grand? |sub)?(?:total(?:e?s|e)?|sum(?:a|me)?|gesamt|average|promedio)\b.{0,20}"
)
# No value starts as a sure note does. A name may start as the others do.
_SURE_NOTE = re.compile(r"(?i)©|\(\d+ (?:row|fila)s?\b|(?:source|note|fuente|nota)s?:")
_NOTE = re.compile(r"(?i)[#*]|(?:generated|exported|end of|generado|exportado) ")


class Row(NamedTuple):
    line: int
    cells: list[str | None]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell and not cell.isspace()]

    @property
    def figures(self) -> list[str]:
        """The cells that look like numbers or dates, as a column's name seldom does."""
        return [cell for cell in self.filled if _FIGURE.fullmatch(cell)]

    def __str__(self) -> str:
        return f"{self.line} ({', '.join(self.filled[:8])!r:.60})"


class Grid:
    """One pass over the rows. `notes` is whole once `blocks` has ended."""

    def __init__(self, rows: Iterator[Row], options: Options, *, is_sheet: bool) -> None:
        self.notes = Notes()
        self._options = options
        rows = filter(_has_values, rows)
        if options.header_row:
            rows = (row for row in rows if row.line >= (options.header_row or 0))
        if not (sample := list(islice(rows, SAMPLE_ROWS))):
            raise BadRequest(_("The file has no rows. It needs at least the columns' names."))
        if options.header_row and sample[0].line != options.header_row:
            raise NeedsOption("header_row", _("Line {line} is empty."), line=options.header_row)
        at = _find_header(sample) if options.header_row is None else 0
        if at:
            note = _("The header is line {row}. What is above it was skipped.")
            self.notes.add(note, row=sample[at])
        self.header = sample[at] if options.header_row != 0 else Row(0, [])
        body = sample[at + bool(self.header.line) :]
        # In text, more fields than names means a stray delimiter. A sheet's cells cannot shift.
        measured = [self.header, *(body if is_sheet or not self.header.line else ())]
        self.width = max(len(row.cells) for row in measured)
        check_extent(columns=self.width)
        self._is_sheet = is_sheet
        self._rows: Iterator[Row] = chain(body, rows)
        if first := options.first_row:
            self._rows = (row for row in self._rows if row.line >= first)
        elif self.header.line and _holds_units(body):
            why = _(
                "Line {row} may hold units, and not a row. Set first_row to {below} to skip "
                "it, or to {line} to keep it. If it names the columns, set header_row to {line}."
            )
            raise NeedsOption("first_row", why, row=body[0], line=body[0].line, below=body[1].line)

    def blocks(self) -> Iterator[list[Row]]:
        block, size = [], 0
        for number, row in enumerate(self._fitted(self._without_footer()), 1):
            length = sum(map(len, filter(None, row.cells)))
            if length > MAX_CELL_LENGTH and max(map(len, row.filled)) > MAX_CELL_LENGTH:
                raise cell_too_long(_("Line {line}").format(line=row.line))
            block.append(row)
            if (size := size + length + 50 * self.width) > 8 * MIB or len(block) == ROWS_AT_ONCE:
                check_extent(rows=number)
                yield block
                block, size = [], 0
        if block:
            yield block

    def names(self, used: Sequence[bool]) -> dict[int, str]:
        """Names the columns, by position. One with neither a name nor a value is left out."""
        cells = self.header.cells + [None] * (self.width - len(self.header.cells))
        titles = [_tidy(cell or "") for cell in cells]
        names: dict[int, str] = {}
        written, taken = {title.lower() for title in titles}, set()
        for at, title in enumerate(titles):
            if not (title or used[at]):
                continue
            name = base = title or f"column_{at + 1}"
            suffixes = count(2)
            while name.lower() in taken or (name != title and name.lower() in written):
                name = f"{base}_{next(suffixes)}"
            if name != title and self.header.line:
                note = _("Column {at} has no name, and was named {name!r}.")
                if title:
                    note = _("Column {at} repeats the name {title!r}, and was named {name!r}.")
                self.notes.add(note, at=at + 1, title=title, name=name)
            taken.add(name.lower())
            names[at] = name
        return names

    def _fitted(self, rows: Iterator[Row]) -> Iterator[Row]:
        short, repeated = _RowCounter(), _RowCounter()
        for row in rows:
            if row.cells == self.header.cells and len(row.cells) > 1:
                repeated.add(row)
                continue
            if len(row.cells) > self.width:
                if Row(0, row.cells[self.width :]).filled:
                    why = _(
                        "Line {row} has {n} values where the header has {width}. Name every "
                        "column, and quote a value that holds the delimiter."
                    )
                    raise BadRequest(why.format(row=row, n=len(row.cells), width=self.width))
                del row.cells[self.width :]
            elif missing := self.width - len(row.cells):
                if not self._is_sheet and any(self.header.cells[-missing:]):
                    short.add(row)
                row.cells.extend([None] * missing)
            yield row
        short.report(self.notes, _("Rows that end early were filled with nulls"))
        repeated.report(self.notes, _("Repeats of the header were skipped"))

    def _without_footer(self) -> Iterator[Row]:
        held: deque[Row] = deque()
        for row in self._rows:
            held.append(row)
            if len(held) > MAX_FOOTER_ROWS:
                yield held.popleft()
        last, footer = list(held), self._options.footer_rows
        if footer is None:
            footer = _count_footer(last) if len(self.header.filled) > 1 else 0
        end = max(len(last) - footer, 0)
        yield from last[:end]
        skipped = _("Line {row} was skipped as a total or a note. To keep it, set footer_rows.")
        self.notes += [skipped.format(row=row) for row in last[end:]]


class _RowCounter:
    first = count = 0

    def add(self, row: Row) -> None:
        self.first, self.count = self.first or row.line, self.count + 1

    def report(self, notes: Notes, summary: str) -> None:
        if self.count:
            text = _("{summary}: {count:,}, first on line {line}.")
            notes.add(text, summary=summary, count=self.count, line=self.first)


def _tidy(title: str) -> str:
    """Spells a title as it would be typed in a query, and leaves room for a suffix."""
    return unicodedata.normalize("NFC", " ".join(title.split()))[: MAX_NAME_LENGTH - 5]


def _has_values(row: Row) -> bool:
    return any(cell and not cell.isspace() for cell in row.cells)


def _find_header(sample: list[Row]) -> int:
    width = max(len(row.filled) for row in sample)
    at = next(at for at, row in enumerate(sample) if len(row.filled) == width)
    at = _below_wide_titles(sample, at)
    full, above = sample[at], sample[:at]
    is_apart = bool(above) and above[-1].line + 1 < full.line
    # A header may leave names out, so the first full row is not always it.
    rivals = [row for row in above if not row.figures and len(row.filled) * 2 > width]
    if not all(map(_YEAR.fullmatch, full.figures)) or (full.figures and rivals):
        if rivals or (above and not above[-1].cells[0] and not above[-1].figures):
            return above.index((rivals or above)[-1]) if len(rivals) < 2 else _ask(*rivals[:2])
        why = _(
            "Line {row} holds values, such as {value!r:.40}, where names were expected. Set "
            "header_row to the line that names the columns, or to 0 if none does."
        )
        raise NeedsOption("header_row", why, row=full, value=full.figures[0])
    if width == 1 and len(sample) > 2 and _is_title(*sample[:3]):
        _ask(*sample[:2])
    stands_out = any(row.figures for row in sample[at + 1 :]) and not full.figures
    rivals = [row for row in rivals if len(row.filled) < width]  # The others were titles.
    if above and not is_apart and (rivals or (width == 2 and not stands_out)):
        _ask((rivals or above)[-1], full)
    return at


def _below_wide_titles(sample: list[Row], at: int) -> int:
    """Passes over a title that fills as many cells as the header, or asks if it may be one."""
    first, width = sample[at], len(sample[at].filled)
    full = (n for n in range(at + 1, len(sample) - 1) if len(sample[n].filled) == width)
    if width == 1 or (then := next(full, None)) is None:
        return at
    second, below = sample[then], sample[then + 1 :]
    if second.cells == first.cells or not all(map(_YEAR.fullmatch, second.figures)):
        return at
    is_apart = second.line - sample[then - 1].line > below[0].line - second.line
    heads_figures = any(_are_figures(below, column) for column in _with_words(second))
    is_merged = len(set(first.filled)) == 1 < len(set(second.filled))
    if is_apart + heads_figures + is_merged > 1:
        return _below_wide_titles(sample, then)
    is_all_text = not any(row.figures for row in sample[then:])
    if (heads_figures and not _holds_units(sample[then:])) or (is_apart and is_all_text):
        _ask(first, second)
    return at


def _is_title(first: Row, second: Row, third: Row) -> bool:
    is_apart = second.line - first.line > third.line - second.line
    return not second.figures and (is_apart or bool(third.figures))


def _holds_units(body: list[Row]) -> bool:
    """Whether the first row has only words, each above a column of figures."""
    if len(body) < 3 or len(body[0].cells) < 2 or body[0].figures:
        return False
    columns = _with_words(body[0])
    return bool(columns) and all(_are_figures(body[1:], at) for at in columns)


def _with_words(row: Row) -> list[int]:
    cells = ((at, (cell or "").strip()) for at, cell in enumerate(row.cells))
    return [at for at, c in cells if c and not (MISSING.fullmatch(c) or _FIGURE.fullmatch(c))]


def _are_figures(rows: list[Row], column: int) -> bool:
    cells = Row(0, [row.cells[column] for row in rows if column < len(row.cells)])
    return 0 < len(cells.figures) == len(cells.filled)


def _ask(first: Row, second: Row) -> NoReturn:
    why = _("The header may be line {first} or line {second}. Set header_row to one.")
    raise NeedsOption("header_row", why, first=first, second=second)


def _count_footer(last: list[Row]) -> int:
    """Counts the last rows that are totals or notes. That takes two signs; on one, it asks."""
    start = len(last)
    while start > 1 and _may_be_footer(last[start - 1]):
        start -= 1
    body = last[:start]
    is_spaced = any(below.line > above.line + 1 for above, below in pairwise(body))
    for at in range(start, len(last)):
        row, label = last[at], last[at].filled[0]
        column = next(i for i, cell in enumerate(row.cells) if cell and cell.strip())
        is_out_of_place = _are_figures(body, column) and not MISSING.fullmatch(label)
        is_apart = not is_spaced and row.line > last[at - 1].line + 1
        is_sparse = len(row.filled) < min(len(each.filled) for each in body)
        is_labelled = bool(_TOTAL.fullmatch(label) or _NOTE.match(label) or _SURE_NOTE.match(label))
        is_prose = is_sparse and len(row.filled) == 1 and len(label.split()) > 2
        # How a row reads is one sign at most: "Total Energies" is a firm, whatever cells it lacks.
        signs = sum((is_labelled or is_prose, is_out_of_place, is_apart))
        signs += 2 * bool(is_sparse and _SURE_NOTE.match(label))
        if signs > 1:
            return len(last) - at
        if signs:
            why = _(
                "Line {row} may be a total or a note, and not a row. Set footer_rows to {n} to "
                "skip from there on, or to 0 to keep it."
            )
            raise NeedsOption("footer_rows", why, row=row, n=len(last) - at)
    return 0


def _may_be_footer(row: Row) -> bool:
    label, *others = row.filled
    if _TOTAL.fullmatch(label):
        return len(row.figures) == len(others)
    return not (others or row.figures)
