"""The committed baseline, and how a scan stands against it.

A file's count is the length of its list. The fingerprints in the list tell a new place from an
old one, and a renamed file from a new one.
"""

import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from governance.ratchet.files import read_text
from governance.ratchet.places import Misuse, Offence, Ratchet
from governance.ratchet.scan import ScanResult

FILE = "carbon-ratchet.baseline.json"

Baseline = dict[Ratchet, dict[str, list[str]]]


@dataclass(frozen=True)
class FileCount:
    """One file under one ratchet."""

    ratchet: Ratchet
    path: str
    places: list[Offence]
    allowed: list[str]
    renamed_from: str | None = None

    @property
    def rose(self) -> bool:
        return len(self.places) > len(self.allowed)

    @property
    def slack(self) -> bool:
        """Whether the baseline allows what is no longer there, so that it could come back."""
        return len(self.places) < len(self.allowed) or self.renamed_from is not None

    @property
    def new(self) -> list[Offence]:
        """The places to blame for a rise."""
        known, new = Counter(self.allowed), []
        for place in self.places if self.rose else ():
            known[place.fingerprint] -= 1
            if known[place.fingerprint] < 0:
                new.append(place)
        return new


@dataclass(frozen=True)
class Verdict:
    scan: ScanResult
    standings: list[FileCount]

    @property
    def holds(self) -> bool:
        return not any(standing.rose for standing in self.standings)

    @property
    def slack(self) -> list[FileCount]:
        return [standing for standing in self.standings if standing.slack]

    @property
    def excused(self) -> list[Offence]:
        return [place for place in self.scan.places if place.excuse]

    def count(self, ratchet: Ratchet) -> int:
        return sum(len(each.places) for each in self.standings if each.ratchet == ratchet)

    def allowed(self, ratchet: Ratchet) -> int:
        return sum(len(each.allowed) for each in self.standings if each.ratchet == ratchet)

    def lowered(self) -> Baseline:
        baseline: Baseline = {ratchet: {} for ratchet in Ratchet}
        holds = self.holds
        for each in self.standings:
            # While something has risen, a file that is gone may be what it was renamed from.
            undecided = not holds and each.path not in self.scan.files
            if kept := each.allowed if each.rose or undecided else _fingerprints(each.places):
                baseline[each.ratchet][each.path] = kept
        return baseline


def first(scan: ScanResult) -> Baseline:
    return {
        ratchet: {path: _fingerprints(places) for path, places in _counted(scan, ratchet).items()}
        for ratchet in Ratchet
    }


def judge(scan: ScanResult, baseline: Baseline) -> Verdict:
    standings = []
    for ratchet in Ratchet:
        counted, allowed = _counted(scan, ratchet), dict(baseline[ratchet])
        gone = {path: Counter(kept) for path, kept in allowed.items() if path not in scan.files}
        # Largest first, so that a small file does not take the only entry that fits a large one.
        for path, places in sorted(counted.items(), key=lambda item: -len(item[1])):
            former = None if path in allowed else _former_name(places, gone)
            gone.pop(former or path, None)
            kept = allowed.pop(former or path, [])
            standings.append(FileCount(ratchet, path, places, kept, former))
        standings += [FileCount(ratchet, path, [], kept) for path, kept in allowed.items()]
    return Verdict(scan, sorted(standings, key=lambda each: (each.path, each.ratchet)))


def load(root: Path) -> Baseline:
    if not (root / FILE).is_file():
        raise Misuse(f"There is no {FILE} in {root}. Restore it, or run `carbon ratchet init`.")
    try:
        written = json.loads(read_text(root / FILE) or "")
        baseline = {ratchet: written[ratchet] for ratchet in Ratchet}
        lists = [kept for files in baseline.values() for kept in files.values()]
        if all(type(kept) is list and all(type(each) is str for each in kept) for kept in lists):
            return baseline
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        pass
    raise Misuse(f"{FILE} is damaged. Restore it from version control.")


def save(root: Path, baseline: Baseline) -> None:
    """Writes the baseline with one line a file, so that branches that lower it merge cleanly."""
    sections = []
    for ratchet, files in baseline.items():
        lines = (f"\n    {json.dumps(path)}: {json.dumps(files[path])}" for path in sorted(files))
        sections.append(f'  "{ratchet}": {{{",".join(lines)}\n  }}')
    draft = root / f".{FILE}.{os.getpid()}"
    draft.write_text("{\n" + ",\n".join(sections) + "\n}\n", newline="\n")
    draft.replace(root / FILE)


def _counted(scan: ScanResult, ratchet: Ratchet) -> dict[str, list[Offence]]:
    by_file = defaultdict(list)
    for place in scan.places:
        if place.ratchet == ratchet and not place.excuse:
            by_file[place.path].append(place)
    return by_file


def _fingerprints(places: list[Offence]) -> list[str]:
    return sorted(place.fingerprint for place in places)


def _former_name(places: list[Offence], gone: dict[str, Counter[str]]) -> str | None:
    """Finds a file that is gone and had every one of these lines."""
    lines = Counter(_fingerprints(places))
    fitting = (path for path, had in gone.items() if lines <= had)
    return min(fitting, key=lambda path: gone[path].total(), default=None)
