"""Detects a text file's encoding and delimiter, and splits it into rows."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO

import chardet

from storage.errors import BadRequest, BadValue
from storage.messages import _, join
from storage.rows.csv_reader import split_record
from storage.rows.formats import decode, encoding_of, split_lines
from storage.uploads.grid import SAMPLE_ROWS, Row
from storage.uploads.limits import MIB
from storage.uploads.options import DELIMITERS, NeedsOption, Notes, Options, bad_line

# By Python's name. With more candidates than these, chardet misreads short Spanish files.
NAMES = {
    "utf-8": "utf-8",
    "cp1252": "windows-1252",
    "mac-roman": "mac-roman",
    "cp850": "cp850",
    "cp1251": "windows-1251",
    "cp932": "cp932",
}
# chardet is sure of a reading that it rates this many times as high as any other, and above noise.
SURE = 1.6
NOISE = 0.001
SAMPLE_BYTES = 100_000

_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*")
_SPANISH = re.compile(r"(?: [¡¿]?[A-Za-záéíóúüñÁÉÍÓÚÜÑºª°€]+)+")
_WESTERN = re.compile(r"[ A-Za-zÀ-ÿ]+")

_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
# How exports keep Excel from dropping leading zeros.
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
_AMOUNT = re.compile(r"[-−+($€£\s]*\d[\d.'\s]*(?:,\d+)+(?:\.\d+)?[-%)€\s]*")


def find_encoding(file: BinaryIO, options: Options, notes: Notes) -> str:
    file.seek(0)
    if (marked := encoding_of(file.read(4), None)) != "utf-8":
        return marked
    if options.encoding:
        return options.encoding
    words = _sample(file)
    if all(map(_is_utf8, words)):
        return "utf-8"
    text = b" " + b" ".join(words)
    encodings = _likely_encodings(text)
    if len(encodings) > 1 or sum(map(_is_utf8, words)) * 4 > len(words):
        word = next(word for word in words if not _is_utf8(word))
        way = _("{word!r:.40} in {encoding}")
        ways = (way.format(word=word.decode(name, "replace"), encoding=name) for name in encodings)
        why = _(
            "The file is not all UTF-8: line {line} may have {readings}. Set encoding, or save "
            "the file as UTF-8."
        )
        raise NeedsOption("encoding", why, line=words[word], readings=join(_(" or "), ways))
    note = _("The file is not UTF-8, and was read as {encoding}. If it is not, set encoding.")
    notes.add(note, encoding=encodings[0])
    return encodings[0]


def _likely_encodings(text: bytes) -> list[str]:
    """The encodings that chardet cannot tell apart, one for each text that they give."""
    if _SPANISH.fullmatch(text.decode("cp1252", "replace")):
        return ["windows-1252"]  # On a word or two, chardet may prefer another.
    words = text.split()
    is_latin = sum(bool(re.search(rb"[A-Za-z]", word)) for word in words) * 2 > len(words)
    # chardet would take the accents of Latin words for Cyrillic.
    candidates = NAMES.keys() - {"cp1251"} if is_latin else NAMES.keys()
    rated = chardet.detect_all(
        text, ignore_threshold=True, include_encodings=candidates, compat_names=False
    )
    names = [
        NAMES[each["encoding"] or "cp1252"]
        for each in rated
        if each["confidence"] * SURE + NOISE >= rated[0]["confidence"]
    ]
    if is_latin and _WESTERN.fullmatch(text.decode("cp1252", "replace")):
        names.append("windows-1252")  # A reading that is all letters is never ruled out.
    return list({text.decode(name, "replace"): name for name in reversed(names)}.values())[::-1]


def _sample(file: BinaryIO) -> dict[bytes, int]:
    """The first words that are not ASCII, each with its line. Other text says nothing."""
    words: dict[bytes, int] = {}
    size, line = 0, 1
    file.seek(0)
    while chunk := file.read(MIB) + file.readline(MIB):
        counted = 0
        for found in () if chunk.isascii() else _WORD.finditer(chunk):
            if found[0] not in words:
                line, counted = line + chunk.count(b"\n", counted, found.start()), found.start()
                words[found[0]] = line
                if (size := size + len(found[0])) > SAMPLE_BYTES:
                    return words
        line += chunk.count(b"\n", counted)
    return words


def _is_utf8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word


def texts_of(file: BinaryIO, encoding: str) -> Iterator[str]:
    texts = decode(file, encoding, _("with the option encoding"))
    return chain([next(texts).lstrip("\ufeff")], texts)


def find_delimiter(file: BinaryIO, encoding: str, options: Options) -> str:
    """Returns the delimiter, with a space after it if the file puts one after each."""
    lines = split_lines(texts_of(file, encoding))
    hint = _HINT.fullmatch(first := next(lines, ""))
    lines = islice(chain(["" if hint else first], lines), _above_header(options), None)
    sample, size = [], 0
    for line in islice(filter(str.strip, lines), SAMPLE_ROWS):
        sample.append(line)
        if (size := size + len(line)) > 4 * MIB:
            break
    if options.delimiter or hint:
        return _padded(sample, hint[1] if hint else DELIMITERS[options.delimiter or ""])
    if _is_one_column_of_amounts(sample, options):
        return DELIMITERS["none"]
    scores = {name: _score(sample, mark) for name, mark in DELIMITERS.items() if name != "none"}
    best, second, *__ = sorted(scores, key=scores.__getitem__, reverse=True)
    if not any(scores[best]):
        return DELIMITERS["none"]
    if scores[best] == scores[second]:
        why = _(
            "{line!r:.60} and the lines after it split as well on a {best} as on a {second}. "
            "Set delimiter."
        )
        raise NeedsOption("delimiter", why, line=sample[0].strip(), best=best, second=second)
    return _padded(sample, DELIMITERS[best])


def _is_one_column_of_amounts(sample: list[str], options: Options) -> bool:
    """Whether every comma is inside a number such as `1,5`, and nothing else splits a line."""
    with_comma = [line for line in sample if "," in line]
    if not (with_comma and all(map(_AMOUNT.fullmatch, with_comma))):
        return False
    if any(mark in line for line in sample for mark in ";\t|"):
        return False
    if "," not in sample[0] or options.decimal == "comma":
        return True
    if all(line.count(",") == 1 for line in with_comma):
        why = _("{line!r:.60} may be one number or two. Set delimiter to none or comma.")
        raise NeedsOption("delimiter", why, line=sample[0].strip())
    return False


def _score(sample: list[str], delimiter: str) -> tuple[int, int]:
    """How many lines it splits and how evenly, then into how many fields."""
    lines, widths = iter(sample), []
    for line in lines:
        with suppress(BadValue):  # It is reported when the rows are read.
            widths.append(len(split_record(line, lines, f"{delimiter} ")))
    split = Counter(width for width in widths if width > 1)
    if not split or (split.total() == 1 and widths[0] == 1):
        return 0, 0
    [(width, rows)] = split.most_common(1)
    return split.total() + rows, width


def _padded(sample: list[str], delimiter: str) -> str:
    bare = [line for line in (re.sub('"[^"]*"', "x", s) for s in sample) if delimiter in line]
    tight = re.compile(rf"{re.escape(delimiter)}[^ \r\n]")
    padded = sum(f"{delimiter} " in line and not tight.search(line) for line in bare)
    return f"{delimiter} " if padded * 2 > len(bare) else delimiter


def _above_header(options: Options) -> int:
    return max((options.header_row or 0) - 1, 0)


def delimited_rows(
    file: BinaryIO, encoding: str, delimiter: str, options: Options
) -> Iterator[Row]:
    numbered = enumerate(split_lines(texts_of(file, encoding)), 1)
    more, is_fenced = (line for __, line in numbered), False
    for number, line in islice(numbered, _above_header(options), None):
        is_fenced = is_fenced or (number == 1 and line.startswith("```"))
        if (is_fenced and line.startswith("```")) or (number == 1 and _HINT.fullmatch(line)):
            continue
        if line == "\x1a":  # how DOS ends a file
            continue
        if "\0" in line:
            why = _("Line {line} holds a NUL character, so this is not a text file.")
            raise BadRequest(why.format(line=number))
        try:
            cells = split_record(line, more, delimiter)
        except BadValue as error:
            raise bad_line(number, error) from None
        if '="' in line:
            cells = [c and (kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(c)) else c) for c in cells]
        yield Row(number, cells)
