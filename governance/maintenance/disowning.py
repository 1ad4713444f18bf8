"""Taking an adoption back."""

from typing import Any

from governance.datasets.commits import lock_for_write
from governance.datasets.drops import disown
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.maintenance.previews import plural
from governance.maintenance.undo import Undo
from governance.models import AuditRecord, Dataset, Decision, Principal


class DisownTable(Undo, frozen=True):
    """Takes back an adopt-table: its datasets are deleted, and their tables stay as nobody's."""

    kind = "disown-table"
    takes_back = "adopt-table"

    def lock(self) -> None:
        for dataset in adopted_by(self.original()):
            lock_for_write(dataset.id)

    def plan(self) -> Plan:
        datasets = adopted_by(self.original())
        guard = Guard.clear_of(
            "None has been written to",
            [each.name for each in datasets if each.transactions.count() > 1],
            yes="Each table is as it was adopted.",
            no="These hold the tenant's work now, so drop them as datasets instead",
        )
        preview = Preview(
            summary=f"{plural(len(datasets), 'dataset')} will be deleted. No byte is, and a table "
            "that was moved stays where it is.",
            changes=[Change.to(each, "disown", note=each.binding.location) for each in datasets],
            harms=["Whoever reads them will get 404."] if datasets else [],
            evidence={each.handle: "adopted" for each in datasets},
        )
        return Plan(guards=[guard], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        datasets = adopted_by(self.original())
        for dataset in datasets:
            disown(dataset, decision=decision, actor=actor)
        return {"disowned": len(datasets)}


def adopted_by(decision: Decision, location: str | None = None) -> list[Dataset]:
    records = AuditRecord.objects.filter(action="adopted", detail__decision=str(decision.id))
    datasets = Dataset.objects.live().with_related().filter(binding__isnull=False)
    if location:
        datasets = datasets.filter(binding__location=location)
    ids = list(records.values_list("subject_id", flat=True))
    return list(datasets.filter(id__in=ids).order_by("id"))
