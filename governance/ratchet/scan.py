"""Scans a folder for offences."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

from governance.ratchet.code import scan_code
from governance.ratchet.config import Config
from governance.ratchet.files import language_of, read_text, sources
from governance.ratchet.places import Match, Misuse, Offence, Ratchet, SourceComment
from governance.ratchet.sql import scan_sql

MAX_PARSED = 16 * 2**20
FILES_A_BATCH = 250

# Every way to create a dataset has one of these in it.
_BIRTH_WORDS = ("sert", "create", "merge", "into", "copy", "save", "add", "persist", "to_sql")
_EXCEPTION = re.compile(r"^\W*carbon-ratchet:\s*allow\b[ \t]*(\w*)(.*)", re.MULTILINE)


@dataclass(frozen=True)
class ScanResult:
    files: frozenset[str]
    places: list[Offence]


def scan(root: Path, config: Config) -> ScanResult:
    paths = sorted(sources(root, config.exclude))
    batches = [paths[n : n + FILES_A_BATCH] for n in range(0, len(paths), FILES_A_BATCH)]
    work = partial(_scan_files, root, config)
    if (workers := min(os.cpu_count() or 1, len(batches) // 4, 8)) < 2:
        return ScanResult(frozenset(paths), work(paths))
    from concurrent.futures import ProcessPoolExecutor  # Slow to import, and seldom needed.

    with ProcessPoolExecutor(workers) as pool:
        found = list(pool.map(work, batches))
    return ScanResult(frozenset(paths), [place for batch in found for place in batch])


def places_in(path: str, text: str, config: Config) -> list[Offence]:
    if not (wanted := _possible(text.lower(), config)):
        return []
    if len(text) > MAX_PARSED:
        raise Misuse(
            f"{path} may hold an offence, but is over {MAX_PARSED >> 20} MiB and too large "
            "to parse. Split it, or name it in `exclude`."
        )
    if (language := language_of(path)) == "sql":
        found = set(scan_sql(text, config, maybe_prose=False))
    else:
        found = set(scan_code(text, str(language), config, wanted))
    return sorted(_placed(path, text, found, config)) if found else []


def _scan_files(root: Path, config: Config, paths: list[str]) -> list[Offence]:
    found = (places_in(path, read_text(root / path) or "", config) for path in paths)
    return [place for places in found for place in places]


def _possible(lowered: str, config: Config) -> set[Ratchet]:
    """Returns the ratchets whose words are in the text. Most files have none, and go unparsed."""
    may_create = config.births.may_be_in(lowered) and any(w in lowered for w in _BIRTH_WORDS)
    possible = {
        Ratchet.BIRTHS: may_create,
        Ratchet.ROWS: config.rows.may_be_in(lowered),
        Ratchet.PERIMETER: config.credentials.may_be_in(lowered),
    }
    return {ratchet for ratchet, may in possible.items() if may}


def _placed(
    path: str, text: str, found: set[Match | SourceComment], config: Config
) -> Iterator[Offence]:
    starts = [0, *(newline.end() for newline in re.finditer("\n", text)), len(text) + 1]
    line_of = partial(bisect_right, starts)

    @cache
    def fingerprint(line: int) -> str:
        written = "".join(text[starts[line - 1] : starts[line]].split())
        return sha256(written.encode()).hexdigest()[:8]

    excuses: dict[tuple[Ratchet, int], str] = {}
    for comment in (each for each in found if isinstance(each, SourceComment)):
        if written := _EXCEPTION.search(comment.text):
            first = line_of(comment.at)
            ratchet, reason = _exception(written, f"{path}:{first}")
            alone = not text[starts[first - 1] : comment.at].strip()
            excuses[ratchet, first + comment.text.count("\n") + 1 if alone else first] = reason

    allowed = cache(partial(config.excuse, path=path))
    for hit in (each for each in found if isinstance(each, Match)):
        line = line_of(hit.at)
        lines = range(line_of(hit.since), line + 1) if excuses else ()
        written_here = (excuses[hit.ratchet, n] for n in lines if (hit.ratchet, n) in excuses)
        excuse = next(written_here, "") or allowed(hit.ratchet)
        column = hit.at - starts[line - 1] + 1
        yield Offence(path, line, column, hit.ratchet, fingerprint(line), excuse)


def _exception(written: re.Match[str], where: str) -> tuple[Ratchet, str]:
    name, reason = written[1], written[2].strip(" \t-—:*/")
    if name not in list(Ratchet):
        raise Misuse(f"{where}: an exception names its ratchet: {', '.join(Ratchet)}.")
    if not any(map(str.isalpha, reason)):
        example = f"carbon-ratchet: allow {name} -- why"
        raise Misuse(f"{where}: an exception needs a reason: `{example}`.")
    return Ratchet(name), reason
