"""Recognises the ways in which people write numbers, dates and booleans, and normalizes them.

A format is shown a column's values a block at a time, and says whether all of them fit it. Two
formats of one type, such as day-first and month-first, are twins.
"""

import re
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from storage.rows.csv_reader import FALSE_WORDS, TRUE_WORDS
from storage.rows.fast_parsing import from_text
from storage.rows.types import PRIMITIVES
from storage.rows.values import ZONE
from storage.uploads.options import DATES, DECIMALS

DOUBLE_DIGITS = 15
DECIMAL_DIGITS = 38

_OUTLINE = r"\d{1,4}(?:\.\d{1,3})?"
_IP_ADDRESS = r"[12]\d\d(?:\.[12]\d\d){3}"


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def _first(texts: pa.Array, flags: pa.Array) -> str | None:
    return None if (at := pc.index(flags, True).as_py()) < 0 else str(texts[at].as_py())


class ValueFormat:
    # The option that chooses between it and its twin, and the value that chooses it.
    option = convention = ""
    # The first value that its twin would read otherwise, or not at all.
    deciding_value: str | None = None

    def misfit(self, texts: pa.Array) -> str | None:
        """The first value that does not fit."""
        raise NotImplementedError

    def plain(self, texts: pa.Array) -> pa.Array:
        return texts

    @property
    def type(self) -> str:
        raise NotImplementedError


class BooleanFormat(ValueFormat):
    """As a spreadsheet writes it, in its user's language."""

    type = "boolean"

    def misfit(self, texts: pa.Array) -> str | None:
        words = "|".join(TRUE_WORDS + FALSE_WORDS)
        return _first(texts, pc.invert(matches(texts, f"(?i:{words})")))

    def plain(self, texts: pa.Array) -> pa.Array:
        return pc.if_else(matches(texts, f"(?i:{'|'.join(TRUE_WORDS)})"), "true", "false")


class CodeDetector:
    """Watches for codes such as `1.9` and `1.10`, whose last zero is a part of their name."""

    def __init__(self) -> None:
        self._may_be = True
        # By the part before the point: the shortest value, and the longest that ends in a zero.
        self._shortest: dict[str, str] = {}
        self._padded: dict[str, str] = {}

    def see(self, texts: pa.Array) -> None:
        self._may_be = self._may_be and pc.all(matches(texts, _OUTLINE)).as_py()
        if not self._may_be:
            return
        for text in pc.unique(texts.filter(pc.match_substring(texts, "."))).to_pylist():
            whole = text.partition(".")[0]
            self._shortest[whole] = min(self._shortest.get(whole, text), text, key=len)
            if text.endswith("0"):
                self._padded[whole] = max(self._padded.get(whole, text), text, key=len)

    @property
    def codes(self) -> tuple[str, str] | None:
        """Two values that no way of formatting numbers would put in one column."""
        pairs = ((self._shortest[whole], text) for whole, text in self._padded.items())
        return next((p for p in pairs if self._may_be and len(p[0]) < len(p[1])), None)


class Digits:
    """The narrowest type that holds every number so far exactly."""

    def __init__(self) -> None:
        self.whole = self.scale = 0
        self.is_whole = self.fits_double = self.is_finite = True

    def add(self, number: Decimal) -> None:
        _, digits, exponent = number.as_tuple()
        if not isinstance(exponent, int):
            self.is_whole = self.is_finite = False
            return
        self.whole, self.scale = max(self.whole, len(digits) + exponent), max(self.scale, -exponent)
        self.is_whole &= exponent == 0
        if len(digits) > DOUBLE_DIGITS or abs(exponent) > 290:
            self.fits_double &= Decimal(repr(float(number))) == number

    @property
    def fraction_type(self) -> str:
        if self.fits_double:
            return "double"
        precision = self.whole + self.scale
        fits = self.is_finite and precision <= DECIMAL_DIGITS
        return f"decimal({precision},{self.scale})" if fits else "string"


class NumberFormat(ValueFormat):
    """Leading zeros, a plus before many digits, and more than 15 digits mark a code."""

    option = "decimal"

    def __init__(self, convention: str) -> None:
        self.convention, self._digits = convention, Digits()
        self._mark, group = (".", ",") if convention == "point" else (",", ".")
        groups = f"{group}'’ \u00a0\u202f"
        self._noise = f"[{groups}+)]"
        grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{each}]\d{{3}})+" for each in groups)
        if convention == "point":
            grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
        whole, fraction = rf"(?:0|[1-9]\d*|{grouped})", rf"[{self._mark}]\d+"
        self._pattern = (
            rf"[-−]?(?:0|[1-9]\d{{0,14}}|{grouped})|\+(?:0|[1-9]\d{{0,5}})"
            rf"|[-−+]?(?:{whole}?{fraction}(?:[eE][-+]?\d{{1,3}})?|\d[eE][-+]\d{{1,3}})"
            rf"|\({whole}{fraction}\)|{whole}{fraction}-"  # as accountants write a loss
            r"|(?i:nan|-?inf(?:inity)?)"
        )

    def misfit(self, texts: pa.Array) -> str | None:
        if (odd := _first(texts, pc.invert(matches(texts, self._pattern)))) is not None:
            return odd
        if not self.deciding_value and pc.all(matches(texts, _IP_ADDRESS)).as_py():
            return str(texts[0].as_py())
        if not self.deciding_value:
            self.deciding_value = _first(texts, pc.match_substring_regex(texts, "[.,]"))
        plain = self.plain(texts)
        is_short = pc.and_(matches(plain, r"[-.\d]+"), pc.less(pc.binary_length(plain), 16))
        for text in pc.unique(plain.filter(pc.invert(is_short))).to_pylist():
            self._digits.add(Decimal(text))
        # Of the short ones, only the widest on each side of the point can matter.
        short = plain.filter(is_short)
        for side in (r"\..*", r"^[^.]*"):
            if len(parts := pc.replace_substring_regex(short, side, "", max_replacements=1)):
                lengths = pc.binary_length(parts)
                self._digits.add(Decimal(short[pc.index(lengths, pc.max(lengths)).as_py()].as_py()))
        return None

    def plain(self, texts: pa.Array) -> pa.Array:
        if pc.any(pc.match_substring_regex(texts, f"{self._noise}|−|-$")).as_py():
            texts = pc.replace_substring_regex(texts, self._noise, "")
            texts = pc.replace_substring_regex(texts, "^[−(](.*)$|^(.*)-$", r"-\1\2")
        return pc.replace_substring(texts, self._mark, ".")

    @property
    def type(self) -> str:
        is_long = self._digits.is_whole and self._digits.whole <= 18
        return "long" if is_long else self._digits.fraction_type


_NAMES = (
    "january february march april may june july august september october november december",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {
    spelt: number
    for names in _NAMES
    for number, name in enumerate(names.split(), 1)
    for spelt in (name, name[:3])
} | {"sept": 9}
_CLOCK = r"(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{1,6})0*)?)?\s?(?P<p>[AaPp][Mm])?"
_compile = partial(re.compile, flags=re.ASCII)
_TIME = _compile(_CLOCK)
_AFTER_DAY = rf"(?:(?:T|,? +){_CLOCK} ?(?P<z>{ZONE}|UTC)?)?"
_CERTAIN_DAYS = (
    r"(?P<y>\d{4})(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<d>\d\d?)",
    r"(?P<d>\d\d?)(?:[- ]| de )(?P<m>[A-Za-z]{3,10})\.?(?:[- ]| de )(?P<y>\d{4})",
    r"(?P<m>[A-Za-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})",
)
_ORDERED_DAYS = {
    "day-first": r"(?P<d>\d\d?)(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<y>\d{4})",
    "month-first": r"(?P<m>\d\d?)(?P<s>[-/.])(?P<d>\d\d?)(?P=s)(?P<y>\d{4})",
}
_MOMENT_TYPES = ("date", "timestamp", "timestamptz")


class DateFormat(ValueFormat):
    """Dates may be mixed with timestamps, but a time with a zone not with one without."""

    option = "dates"

    def __init__(self, convention: str) -> None:
        self.convention = convention
        days = (_ORDERED_DAYS[convention], *_CERTAIN_DAYS)
        self._patterns = [_compile(day + _AFTER_DAY) for day in days]
        self._types: set[str] = set()

    def misfit(self, texts: pa.Array) -> str | None:
        if kind := _iso_type(texts):
            return None if self._admits(kind) else str(texts[0].as_py())
        for text in map(str, pc.unique(texts)):
            moment = self._parse(text)
            if moment is None or not self._admits(_type_of(moment)):
                return text
            if not self.deciding_value and (parts := self._patterns[0].fullmatch(text)):
                self.deciding_value = text if int(parts["d"]) != int(parts["m"]) else None
        return None

    def plain(self, texts: pa.Array) -> pa.Array:
        if _iso_type(texts) == self.type:
            return texts
        distinct = pc.dictionary_encode(texts)
        plain = [self._iso(text) for text in distinct.dictionary.to_pylist()]
        return pa.array(plain, pa.string()).take(distinct.indices)

    @property
    def type(self) -> str:
        return max(self._types, key=len)

    def _admits(self, kind: str) -> bool:
        self._types.add(kind)
        return len(self._types) == 1 or self._types == {"date", "timestamp"}

    def _iso(self, text: str) -> str:
        moment = self._parse(text)
        assert moment is not None
        return moment.isoformat() + ("T00:00:00" if _type_of(moment) != self.type else "")

    def _parse(self, text: str) -> date | time | None:
        try:
            if parts := _TIME.fullmatch(text):
                return _clock(parts)
            if not (parts := next(filter(None, (p.fullmatch(text) for p in self._patterns)), None)):
                return None
            month = _MONTHS.get(parts["m"].lower()) or int(parts["m"])
            day = date(int(parts["y"]), month, int(parts["d"]))
            if not parts["H"]:
                return day
            zone = (parts["z"] or "").replace("UTC", "Z")
            return datetime.fromisoformat(f"{day}T{_clock(parts)}{zone}")
        except ValueError:
            return None


def every_format() -> list[ValueFormat]:
    return [BooleanFormat(), *map(NumberFormat, DECIMALS), *map(DateFormat, DATES)]


def _iso_type(texts: pa.Array) -> str | None:
    for kind in _MOMENT_TYPES:
        if all(from_text(part, PRIMITIVES[kind]) is not None for part in (texts[:1], texts)):
            return kind
    return None


def _clock(parts: re.Match[str]) -> time:
    hour = int(parts["H"])
    if half := parts["p"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    return time(hour, int(parts["M"]), int(parts["S"] or 0), int((parts["f"] or "").ljust(6, "0")))


def _type_of(moment: date | time) -> str:
    if isinstance(moment, datetime):
        return "timestamptz" if moment.tzinfo else "timestamp"
    return "date" if isinstance(moment, date) else "time"
