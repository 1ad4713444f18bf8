"""Works out what each audit record of a principal changed. A record holds only the new state."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from governance.models import AuditRecord


@dataclass(frozen=True)
class Standing:
    role: str = ""
    active: bool = True
    groups: frozenset[str] = frozenset()


@dataclass(frozen=True)
class PrincipalChange:
    record: AuditRecord
    before: Standing
    after: Standing

    @property
    def joined(self) -> frozenset[str]:
        return self.after.groups - self.before.groups

    @property
    def left(self) -> frozenset[str]:
        return self.before.groups - self.after.groups


def changes_of(subject_ids: Any) -> Iterator[PrincipalChange]:
    """Yields every change to these principals, oldest first. The ids may be a subquery."""
    records = AuditRecord.objects.filter(
        subject_id__in=subject_ids, action__in=("created", "changed")
    )
    standings: dict[str, Standing] = defaultdict(Standing)
    for record in records.order_by("at"):
        before, detail = standings[record.subject_id], record.detail
        after = standings[record.subject_id] = Standing(
            detail.get("role", before.role),
            detail.get("active", before.active),
            frozenset(detail.get("groups", before.groups)),
        )
        if record.action == "changed":
            yield PrincipalChange(record, before, after)
