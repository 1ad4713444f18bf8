"""Decides what an accepted finding covers: the objects or facts that its owner saw, no more."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any, Self

from governance.census.counters import object_hash
from governance.models import Finding
from storage.objects import StoredObject

STRAY_KINDS = ("orphan-object", "unreferenced-file")

# Facts in the evidence that change in ordinary use, and say nothing of how bad the fault is.
INCIDENTAL = {"location", "snapshot", "equal", "caught_up", "reported_at", "objects_left"}
INCIDENTAL_BY_KIND = {
    "orphan-object": {"every_warehouse_listed"},
    "substrate-divergence": {"latest_transaction"},
    "stranded-rows": {"only_in_iceberg"},
    "leftover-rows": {"only_in_iceberg"},
}


def covers(accepted: Finding, seen: Finding) -> bool:
    """Whether the fault is now no more than it was. A count may fall, and a list may shrink."""
    if accepted.members and seen.members:
        return set(accepted.members).issuperset(seen.members)
    before, now = _facts(accepted), _facts(seen)
    return all(name in before and _is_no_more(now[name], before[name]) for name in now)


def fingerprint_of(finding: Finding) -> str:
    """Changes when the finding does, so that an owner can accept just what they have read."""
    facts = json.dumps([str(finding.id), sorted(_facts(finding).items())])
    return sha256(facts.encode()).hexdigest()


def members_of(finding: Finding) -> list[int]:
    """The hashes of its objects. An earlier release named at most one, in the evidence."""
    only = named_object(finding)
    return [object_hash(only)] if only and not finding.members else finding.members


def named_object(finding: Finding) -> StoredObject | None:
    facts = finding.evidence["bucket"]
    if "key" not in facts:
        return None
    return StoredObject(facts["key"], facts["size"], datetime.fromisoformat(facts["modified_at"]))


@dataclass
class AcceptedObjects:
    """The stray objects that an owner wants kept, as they were when the owner saw them."""

    keys: dict[int, str] = field(default_factory=dict)  # By member, its accepted finding's key.

    @cached_property
    def findings(self) -> set[str]:
        return set(self.keys.values())

    @classmethod
    def load(cls, *kinds: str) -> Self:
        accepted = Finding.objects.filter(state=Finding.State.ACCEPTED)
        findings = accepted.filter(kind__in=kinds or STRAY_KINDS).with_members()
        return cls({member: each.key for each in findings for member in members_of(each)})

    def key_of(self, stored: StoredObject) -> str | None:
        return self.keys.get(object_hash(stored)) if self.keys else None


def _facts(finding: Finding) -> dict[str, Any]:
    """Its evidence as the database would hold it, flattened and without the incidental facts."""
    encoder = Finding._meta.get_field("evidence").encoder
    incidental = INCIDENTAL | INCIDENTAL_BY_KIND.get(finding.kind, set())
    return {
        f"{plane}.{name}": value
        for plane, facts in json.loads(json.dumps(finding.evidence, cls=encoder)).items()
        for name, value in facts.items()
        if name not in incidental
    }


def _is_no_more(now: Any, before: Any) -> bool:
    if type(now) is type(before) is int:
        return bool(now <= before)
    if isinstance(now, list) and isinstance(before, list):
        return all(each in before for each in now)
    return bool(now == before)
