"""The phases P0 to P5: the guards and effects of entering each, and of going back from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

from django.db.models import QuerySet

from governance.census.check import Check
from governance.census.checks.mirrors import stuck_sync
from governance.census.checks.natives import substrate_divergence
from governance.census.planes import Planes
from governance.datasets.commits import fabricate_sync
from governance.decisions import costs, progress
from governance.decisions.plan import Change, Guard, Preview
from governance.door.mirror.comparison import UnreadableValue
from governance.estate.attach.live_constraints import live_objections
from governance.estate.attachment import current_mode
from governance.estate.rows import has_rows
from governance.gate.stamps import stamp, unstamp
from governance.i18n import time_since
from governance.models import (
    Canary,
    Census,
    Dataset,
    Decision,
    Finding,
    Principal,
    Stamp,
    Substrate,
)
from governance.models.routing import Phase, Port
from governance.refusals import EstateUnreachable
from governance.rollout import canaries
from governance.rollout.exposure import reroute
from storage.messages import _

FRESH_FOR = timedelta(hours=1)
MAX_READ_LIVE = 1000


class Stage(ABC):
    """What it takes, and what it does, to enter one phase or to go back from it."""

    phase: ClassVar[Phase]
    title: ClassVar[str]
    decision_title: ClassVar[str]
    summary: ClassVar[str]
    summary_back: ClassVar[str]

    def cost(self) -> int:
        """Of the guards and the preview for entering it: see `Kind.cost`."""
        return 0

    @abstractmethod
    def guards(self, planes: Planes) -> list[Guard]: ...

    def cached_guards(self, planes: Planes, *, may_scan: bool) -> list[Guard]:
        """The guards for a page, never a decision: slow ones may come from the latest census."""
        return self.guards(planes)

    def preview(self, planes: Planes) -> Preview:
        return Preview(summary=self.summary)

    def enter(self, decision: Decision, actor: Principal) -> dict[str, Any] | None:
        return None

    def guards_back(self, planes: Planes) -> list[Guard]:
        return []

    def preview_back(self, planes: Planes) -> Preview:
        """A phase that can expose something when it is left must override this."""
        return Preview(summary=self.summary_back, harmless=True)

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any] | None:
        return None


class AcceptIceberg(Stage):
    phase = Phase.P0
    title = _("Accept iceberg")
    decision_title = _("Enter P0: accept iceberg")
    summary = _("The gate may declare a new table iceberg. No port reads the column yet.")
    summary_back = _("The gate refuses births on Iceberg again.")

    def guards(self, planes: Planes) -> list[Guard]:
        name = _("The column admits iceberg")
        try:
            objections = [str(each) for each in live_objections()]
        except EstateUnreachable as error:
            return [Guard.failing(name, _("Unknown. {error}").format(error=error))]
        yes = _("No constraint of the live database refuses the value.")
        no = _("The database refuses the value; widen this first")
        return [Guard.clear_of(name, objections, yes=yes, no=no)]

    def guards_back(self, planes: Planes) -> list[Guard]:
        declared = [one.name for one in planes.natives if one.storage_backend == Substrate.ICEBERG]
        yes, no = _("No dataset uses the value."), _("These datasets are declared iceberg")
        return [Guard.clear_of(_("Nothing is declared iceberg"), declared, yes=yes, no=no)]


def attestation(*, writer_copes: bool) -> list[Guard]:
    """The owner's word that the application copes with the new value, which no query can tell."""
    guard = Guard.that(
        _("The application copes with iceberg"),
        writer_copes,
        yes=_("The owner who approves this attests that its writer copes with the value."),
        no=_("Try its writer on a dataset declared iceberg, then propose P0 with writer_copes."),
    )
    return [guard] if current_mode() else []


@dataclass(frozen=True)
class Candidate:
    """A sealed native that P1 would stamp, or hold for a decision of its own."""

    dataset: Dataset
    held_because: str = ""
    snapshot_id: int | None = None
    only_in_iceberg: int = 0

    @property
    def change(self) -> Change:
        if self.held_because:
            return Change.to(self.dataset, "hold", note=self.held_because)
        was = self.dataset.storage_backend
        return Change.to(self.dataset, "stamp", before=was, after="iceberg")


class StampNatives(Stage):
    phase = Phase.P1
    title = _("Stamp the natives")
    decision_title = _("Enter P1: stamp the natives")
    summary = _("Sealed natives are declared iceberg. No row moves and no read changes.")
    summary_back = _("{n} stamped by P1 get their old value back. No read changes.")

    def cost(self) -> int:
        unstamped = _natives().exclude(storage_backend=Substrate.ICEBERG)
        with_rows = unstamped.filter(has_rows())
        return costs.of_tables(unstamped) + costs.of_rows(with_rows)

    def guards(self, planes: Planes) -> list[Guard]:
        census = Census.objects.measured().first()
        name = _("A fresh, complete census")
        if census is None or census.started_at is None:
            return [Guard.failing(name, _("No census has finished. Run one."))]
        says = _("The latest is {state}, from {age} ago.")
        says = says.format(state=_(census.state), age=time_since(census.started_at))
        passed = census.read_every_plane and planes.now - census.started_at < FRESH_FOR
        return [Guard.that(name, passed, yes=says, no=says + " " + _("Run another."))]

    def preview(self, planes: Planes) -> Preview:
        candidates = sorted(_candidates(planes), key=lambda each: not each.held_because)
        held = sum(bool(each.held_because) for each in candidates)
        ready = len(candidates) - held
        summary = _("{ready} to stamp iceberg, {held} held. No row moves; no read changes.")
        return Preview(
            summary=summary.format(ready=ready, held=held),
            changes=[each.change for each in candidates],
            figures={"to_stamp": ready, "held": held},
            advice=_("Each held dataset needs a decision of its own before P2.") if held else "",
            evidence={
                each.dataset.handle: _("held") if each.held_because else _("to be stamped")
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
        stamps = self._stamps()
        advice = _("Datasets born on Iceberg, or declared by their own decision, keep their value.")
        return Preview(
            summary=self.summary_back.format(n=len(stamps)),
            changes=[unstamping(each) for each in stamps],
            figures={"to_unstamp": len(stamps)},
            advice=advice,
            evidence={each.dataset.handle: _("stamped by P1") for each in stamps},
            harmless=True,
        )

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        stamps = self._stamps()
        for each in stamps:
            unstamp(each, decision=decision, actor=actor)
        return {"unstamped": len(stamps)}

    def _stamps(self) -> list[Stamp]:
        by_phase = Stamp.objects.filter(decision__kind="set-phase")
        return list(by_phase.select_related("dataset").order_by("dataset__name"))


def unstamping(stamp: Stamp) -> Change:
    dataset = stamp.dataset
    if stamp.previous == dataset.storage_backend:
        return Change.to(dataset, "keep", note=_("It was declared iceberg already."))
    if dataset.stamps.filter(stamped_at__gt=stamp.stamped_at).exists():
        return Change.to(dataset, "keep", note=_("A later decision has declared it too."))
    return Change.to(dataset, "unstamp", before=dataset.storage_backend, after=stamp.previous)


def _candidates(planes: Planes) -> list[Candidate]:
    unstamped = [each for each in planes.natives if each.storage_backend != Substrate.ICEBERG]
    return [_judge(dataset, planes) for dataset in progress.counted(unstamped)]


def _judge(dataset: Dataset, planes: Planes) -> Candidate:
    if (table := planes.table(dataset)) is None:
        return Candidate(dataset, _("The catalog has no table for it."))
    if dataset.id not in planes.with_postgres_rows:
        return Candidate(dataset)
    sides = planes.sides(dataset, table)
    if isinstance(sides, UnreadableValue) or sides.stranded:
        return Candidate(dataset, _("It has stranded rows: {sides}.").format(sides=sides))
    return Candidate(dataset, "", sides.snapshot_id, sides.comparison.only_right)


class ObserveRoutes(Stage):
    phase = Phase.P2
    title = _("Observe both routes")
    decision_title = _("Enter P2: observe both routes")
    summary = _("The door works out the old route and the new one. It still serves the old.")
    summary_back = _("The door stops observing. No read changes.")

    def cost(self) -> int:
        return cost_of_natives()

    def guards(self, planes: Planes) -> list[Guard]:
        return [Guard.none_found(substrate_divergence.kind, canaries.divergences(planes))]

    def cached_guards(self, planes: Planes, *, may_scan: bool) -> list[Guard]:
        if not may_scan or too_many_to_read() or self.cost() > costs.MAX_IN_REQUEST:
            name = _("No {kind}").format(kind=_(substrate_divergence.kind))
            return [_last_seen(substrate_divergence, name)]
        return self.guards(planes)


class ColumnRules(Stage):
    phase = Phase.P3
    title = _("Let the column rule")
    decision_title = _("Enter P3: let the column rule")
    summary = _("Ports may be put under the column, one by one and by canary.")
    summary_back = _("{ports} ports return to flags. That exposes {pairs} pairs.")

    def cost(self) -> int:
        return cost_of_natives()

    def guards(self, planes: Planes) -> list[Guard]:
        return [canaries.no_discrepancy(planes)]

    def cached_guards(self, planes: Planes, *, may_scan: bool) -> list[Guard]:
        if not may_scan or too_many_to_read() or self.cost() > costs.MAX_IN_REQUEST:
            return [_last_seen(substrate_divergence, canaries.NO_DISCREPANCY)]
        return self.guards(planes)

    def preview(self, planes: Planes) -> Preview:
        return Preview(
            summary=self.summary + " " + _("Entering the phase moves no port."),
            harms=[_("Under the column a native has no other side: outages will now be errors.")],
            advice=_("Start with the ports in mode off, where the column fixes exposed pairs."),
        )

    def preview_back(self, planes: Planes) -> Preview:
        moved = [port for port in planes.ports if port.column_share]
        rerouting = reroute(planes, shares={port.name: 0 for port in moved})
        share, flags = _("{share}% column"), _("flags")
        returns = [
            Change(
                action="set", subject=p.name, before=share.format(share=p.column_share), after=flags
            )
            for p in moved
        ]
        summary = self.summary_back.format(ports=len(moved), pairs=len(rerouting.exposed))
        stops = canaries.stops(canaries.running().filter(moves=Canary.Moves.AUTHORITY))
        advice = _("Entering P3 again moves no port: each will need a new canary.") if moved else ""
        return rerouting.preview(
            summary, *returns, *stops, advice=advice, harmless=rerouting.harmless
        )

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        canaries.stop_authority(None, decision, actor)
        return {"ports_returned": Port.objects.exclude(column_share=0).update(column_share=0)}


class StopFabricating(Stage):
    phase = Phase.P4
    title = _("Stop fabricating sync rows")
    decision_title = _("Enter P4: stop fabricating sync rows")
    summary = _("A native write no longer records a sync that never happened.")
    summary_back = _(
        "Native writers record sync rows again, after {n} that the oracle would miss are "
        "written. No read changes."
    )

    def guards(self, planes: Planes) -> list[Guard]:
        behind = [
            _("{port} at {share}%").format(port=port.name, share=port.column_share)
            for port in planes.ports
            if port.column_share < 100
        ]
        yes, no = _("No port asks the oracle about a native."), _("These still ask the oracle")
        return [Guard.clear_of(_("Every port is wholly under the column"), behind, yes=yes, no=no)]

    def preview_back(self, planes: Planes) -> Preview:
        note = _("A sync row for its latest write.")
        added = [Change.to(each, "add", note=note) for each in _missed(planes)]
        return Preview(summary=self.summary_back.format(n=len(added)), changes=added, harmless=True)

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        # Waits for writes in flight, which read the phase before it changed.
        natives = Dataset.objects.filter(id__in=[each.id for each in Planes().natives])
        list(natives.select_for_update().order_by("id").values("id"))
        missed = _missed(Planes())
        for dataset in missed:
            assert dataset.latest_transaction_id
            fabricate_sync(dataset, dataset.latest_transaction_id)
        return {"sync_rows_written": len(missed)}


class MirrorsOnly(Stage):
    phase = Phase.P5
    title = _("Keep flags for mirrors only")
    decision_title = _("Enter P5: keep flags for mirrors only")
    summary = _("The oracle, identity and flags apply to postgres datasets alone.")
    summary_back = _("Flags may be set on natives again. No read changes.")

    def guards(self, planes: Planes) -> list[Guard]:
        return [Guard.none_found(stuck_sync.kind, stuck_sync.run(planes))]


def _missed(planes: Planes) -> list[Dataset]:
    return [each for each in planes.natives if each.latest_transaction_id and not each.caught_up]


def cost_of_natives() -> int:
    return costs.of_tables(_natives())


def _natives() -> QuerySet[Dataset]:
    return Dataset.objects.tables().with_seal().natives()


def too_many_to_read() -> bool:
    return Dataset.objects.tables()[MAX_READ_LIVE:].exists()


def _last_seen(check: Check, name: str) -> Guard:
    """A guard from the latest census, as of its start. An accepted finding still counts."""
    census = Census.objects.measured().first()
    if census is None or census.started_at is None:
        return Guard.failing(name, _("No census has finished. Run one."))
    if (count := census.counts.get(check.kind)) is None:
        guard = Guard.failing(name, _("Unknown, since something could not be read."))
    else:
        seen = Finding.objects.filter(kind=check.kind, last_seen__gte=census.started_at)
        guard = Guard.clear_of_rows(
            name,
            seen.worst_first().values_list("subject", flat=True) if count else seen.none(),
            yes=_("None was found."),
            no=_("{n} {kind} still open").format(n=count, kind=_(check.kind)),
        )
    source = _("That is from the census of {age} ago; a preview looks afresh.")
    detail = guard.detail + " " + source.format(age=time_since(census.started_at))
    return guard.model_copy(update={"detail": detail, "as_of": census.started_at})


STAGES: dict[str, Stage] = {stage.phase: stage() for stage in Stage.__subclasses__()}
