"""What a store says about a bucket as a whole."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

_R2_JURISDICTION = re.compile(r"[^.]+\.([a-z]+)\.r2\.cloudflarestorage\.com")


@dataclass(frozen=True)
class Expiry:
    """A lifecycle rule that deletes current objects by their age."""

    name: str
    prefix: str
    when: str


def expiries(rules: Iterable[Mapping[str, Any]]) -> Iterator[Expiry]:
    """Without rules that go by a tag: engines tag a file in order to have it deleted."""
    for rule in rules:
        chosen = rule.get("Filter", {})
        chosen = chosen.get("And", chosen)
        expiration = rule.get("Expiration", {})
        if rule["Status"] != "Enabled" or chosen.get("Tag") or chosen.get("Tags"):
            continue
        if "Days" in expiration:
            when = f"after {expiration['Days']} days"
        elif "Date" in expiration:
            when = f"from {expiration['Date']:%Y-%m-%d}"
        else:
            continue
        yield Expiry(rule.get("ID", ""), chosen.get("Prefix") or rule.get("Prefix", ""), when)


def jurisdiction(endpoint: str) -> str | None:
    """Only R2 guarantees one, and it is part of the host's name."""
    match = _R2_JURISDICTION.fullmatch(urlsplit(endpoint).hostname or "")
    return match[1] if match else None
