from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet

from governance.census.planes import Planes
from governance.decisions.plan import Change, Guard, Preview
from governance.door.mirror.comparison import UnreadableValue
from governance.gate.stamps import stamp, unstamp
from governance.language.english import time_since
from governance.models import Census, Dataset, Decision, Phase, Principal, Stamp, Substrate
from governance.rollout.phases.stage import Stage

FRESH_FOR = timedelta(hours=1)


@dataclass(frozen=True)
class Candidate:
    dataset: Dataset
    held_because: str = ""
    snapshot_id: int | None = None
    only_in_iceberg: int = 0

    @property
    def change(self) -> Change:
        if self.held_because:
            return Change.to(self.dataset, "hold", note=self.held_because)
        return Change.to(
            self.dataset, "stamp", before=self.dataset.storage_backend, after="iceberg"
        )


class StampNatives(Stage):
    phase = Phase.P1
    title = "Stamp the natives"
    summary = "Sealed natives are declared iceberg. No row moves and no read changes."

    def guards(self, planes: Planes) -> list[Guard]:
        census = Census.objects.measured().first()
        name = "A fresh, complete census"
        if census is None or census.started_at is None:
            return [Guard(name=name, passed=False, detail="No census has finished. Run one.")]
        says = f"The latest is {census.state}, from {time_since(census.started_at)} ago."
        passed = census.read_every_plane and planes.now - census.started_at < FRESH_FOR
        return [Guard.that(name, passed, yes=says, no=f"{says} Run another.")]

    def preview(self, planes: Planes) -> Preview:
        candidates = sorted(_candidates(planes), key=lambda each: not each.held_because)
        held = [each.dataset.name for each in candidates if each.held_because]
        count = len(candidates) - len(held)
        return Preview(
            summary=f"{count} to stamp iceberg, {len(held)} held. No row moves; no read changes.",
            changes=[each.change for each in candidates],
            figures={"to_stamp": count, "held": len(held)},
            advice="Each held dataset needs a decision of its own before P2." if held else "",
            evidence={
                each.dataset.handle: "held" if each.held_because else "to be stamped"
                for each in candidates
            },
        )

    def enter(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        approved = decision.preview["evidence"]
        ready = [
            each
            for each in _candidates(Planes())
            if not each.held_because and approved.get(each.dataset.handle) == "to be stamped"
        ]
        for each in ready:
            stamp(
                each.dataset,
                Substrate.ICEBERG,
                snapshot_id=each.snapshot_id,
                only_in_iceberg=each.only_in_iceberg,
                decision=decision,
                actor=actor,
            )
        return {"stamped": len(ready)}

    def preview_back(self, planes: Planes) -> Preview:
        stamps = list(self._stamps())
        return Preview(
            summary=f"{len(stamps)} stamped by P1 get their old value back. No read changes.",
            changes=[
                Change.to(each.dataset, "unstamp", before="iceberg", after=each.previous)
                for each in stamps
            ],
            figures={"to_unstamp": len(stamps)},
            advice="Datasets born on Iceberg, or declared by their own decision, keep their value.",
            evidence={each.dataset.handle: "stamped by P1" for each in stamps},
            harmless=True,
        )

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        stamps = list(self._stamps())
        for each in stamps:
            unstamp(each, decision=decision, actor=actor)
        return {"unstamped": len(stamps)}

    def _stamps(self) -> QuerySet[Stamp]:
        by_phase = Stamp.objects.filter(decision__kind="set-phase")
        return by_phase.select_related("dataset").order_by("dataset__name")


def _candidates(planes: Planes) -> list[Candidate]:
    unstamped = (each for each in planes.natives if each.storage_backend != Substrate.ICEBERG)
    return [_judge(dataset, planes) for dataset in unstamped]


def _judge(dataset: Dataset, planes: Planes) -> Candidate:
    if (table := planes.table(dataset)) is None:
        return Candidate(dataset, "The catalog has no table for it.")
    if dataset.id not in planes.with_postgres_rows:
        return Candidate(dataset)
    sides = planes.sides(dataset, table)
    if isinstance(sides, UnreadableValue) or sides.stranded:
        return Candidate(dataset, f"It has stranded rows: {sides}.")
    return Candidate(
        dataset, snapshot_id=sides.snapshot_id, only_in_iceberg=sides.comparison.only_right
    )
