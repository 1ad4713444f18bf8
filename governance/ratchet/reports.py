"""Prints a verdict as text, JSON or SARIF."""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from governance.ratchet.baseline import FileCount, Verdict
from governance.ratchet.places import MEANINGS, REMEDIES, Offence, Ratchet

SARIF_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def as_text(verdict: Verdict) -> str:
    lines = [
        f"{_shown(place.path)}:{place.line}:{place.column}: {place.ratchet}: {_blame(standing)}"
        for standing in verdict.standings
        for place in standing.new
    ]
    for each in verdict.slack:
        renamed = f" (was {_shown(each.renamed_from)})" if each.renamed_from else ""
        counts = f"{len(each.places)}, and the baseline allows {len(each.allowed)}"
        lines.append(f"{_shown(each.path)}{renamed}: {each.ratchet}: now {counts}.")
    for ratchet in Ratchet:
        excused = sum(place.ratchet == ratchet for place in verdict.excused)
        counts = f"{verdict.count(ratchet)} (baseline {verdict.allowed(ratchet)}"
        lines.append(f"{ratchet:<10}{counts}{f', {excused} excepted' if excused else ''})")
    outcome = "The ratchets hold" if verdict.holds else "A count has risen"
    lines.append(f"{outcome}. Files read: {len(verdict.scan.files):,}.")
    if verdict.slack:
        advice = "Run `carbon ratchet update` and commit the baseline, to keep what was gained."
        lines.append(advice)
    return "\n".join(lines)


def summary(verdict: Verdict) -> dict[str, Any]:
    """Returns all that an upload sends, which has no path and no code."""
    counts = {ratchet: verdict.count(ratchet) for ratchet in Ratchet}
    return {"holds": verdict.holds, "files": len(verdict.scan.files), "counts": counts}


def as_json(verdict: Verdict) -> str:
    standings = [
        {
            "ratchet": each.ratchet,
            "path": each.path,
            "count": len(each.places),
            "baseline": len(each.allowed),
            "renamed_from": each.renamed_from,
            "lines": [place.line for place in each.places],
        }
        for each in verdict.standings
    ]
    details = {
        "regressions": [_where(place) for each in verdict.standings for place in each.new],
        "exceptions": [_where(place) | {"reason": place.excuse} for place in verdict.excused],
        "by_file": standings,
    }
    return json.dumps(summary(verdict) | details, indent=2)


def as_sarif(verdict: Verdict) -> str:
    results = []
    for standing in verdict.standings:
        new = set(standing.new)
        results += [
            _result(place, "error", _blame(standing), baselineState="new")
            if place in new
            else _result(place, "note", MEANINGS[place.ratchet], baselineState="unchanged")
            for place in standing.places
        ]
    rules = [
        {
            "id": ratchet,
            "shortDescription": {"text": MEANINGS[ratchet]},
            "help": {"text": REMEDIES[ratchet]},
        }
        for ratchet in Ratchet
    ]
    run = {
        "tool": {"driver": {"name": "carbon-ratchet", "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    return json.dumps({"$schema": SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


FORMATS: dict[str, Callable[[Verdict], str]] = {"text": as_text, "json": as_json, "sarif": as_sarif}


def _blame(standing: FileCount) -> str:
    counts = f"This file has {len(standing.places)}, and may have {len(standing.allowed)}."
    return f"{MEANINGS[standing.ratchet]} {counts} {REMEDIES[standing.ratchet]}"


def _shown(path: str) -> str:
    return path if path.isprintable() else ascii(path)


def _where(place: Offence) -> dict[str, Any]:
    return {name: getattr(place, name) for name in ("ratchet", "path", "line", "column")}


def _result(place: Offence, level: str, message: str, **more: str) -> dict[str, Any]:
    location = {
        "artifactLocation": {"uri": quote(place.path, errors="surrogateescape")},
        "region": {"startLine": place.line, "startColumn": place.column},
    }
    return {
        "ruleId": place.ratchet,
        "ruleIndex": list(Ratchet).index(place.ratchet),
        "level": level,
        "message": {"text": message},
        "locations": [{"physicalLocation": location}],
        **more,
    }
