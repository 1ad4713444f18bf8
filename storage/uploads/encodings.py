"""Tells a text file's encoding."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import chardet

from storage.rows.formats import encoding_of
from storage.uploads.options import MIB, NeedsOption, Options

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


def find_encoding(file: BinaryIO, options: Options, notes: list[str]) -> str:
    file.seek(0)
    if (marked := encoding_of(file.read(4), None)) != "utf-8":
        return marked
    if options.encoding:
        return options.encoding
    words = _sample(file)
    if all(map(_is_utf8, words)):
        return "utf-8"
    text = b" " + b" ".join(words)
    readings = _readings(text)
    if len(readings) > 1 or sum(map(_is_utf8, words)) * 4 > len(words):
        word = next(word for word in words if not _is_utf8(word))
        ways = " or ".join(f"{word.decode(name, 'replace')!r:.40} in {name}" for name in readings)
        raise NeedsOption(
            "encoding",
            f"The file is not all UTF-8: line {words[word]} may have {ways}. "
            "Set encoding, or save the file as UTF-8.",
        )
    notes.append(
        f"The file is not UTF-8, and was read as {readings[0]}. If it is not, set encoding."
    )
    return readings[0]


def _readings(text: bytes) -> list[str]:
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
    for chunk in _chunks(file):
        counted = 0
        for found in () if chunk.isascii() else _WORD.finditer(chunk):
            if found[0] not in words:
                line, counted = line + chunk.count(b"\n", counted, found.start()), found.start()
                words[found[0]] = line
                if (size := size + len(found[0])) > SAMPLE_BYTES:
                    return words
        line += chunk.count(b"\n", counted)
    return words


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(MIB):
        yield chunk + file.readline(MIB)


def _is_utf8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word
