"""Decisions that quarantine the files that nothing needs, restore them, or delete them for good."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal
from uuid import UUID

from django.db import transaction
from django.db.models import Count, Min, QuerySet
from django.utils import timezone
from pydantic import Field

from governance.census.counters import batches
from governance.census.planes import Planes
from governance.census.runs import list_bucket_unless_recent
from governance.decisions import costs, progress
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import MAX_NAMED, Change, Guard, Plan, Preview
from governance.decisions.undo import Undo
from governance.i18n import plural
from governance.maintenance import purging, quarantine
from governance.maintenance.previews import objects_and_bytes
from governance.maintenance.purging import Candidate, Reason
from governance.maintenance.quarantine import BATCH, Purged, State, objects_of, quarantined, totals
from governance.models import Census, Decision, Finding, Principal, Restore
from governance.models.maintenance import FormerLocation, PurgedObject
from governance.refusals import GuardFailed, Invalid, Stale
from storage.catalog import Coverage
from storage.messages import _, clause, join, ngettext
from storage.objects import open_store

GRACE_HOURS = 72
MAX_IN_NOTE = 20


class Purge(Kind, frozen=True):
    __doc__ = _(
        "Moves orphans, unreferenced files or the bytes that relocations left to the quarantine."
    )
    kind = "purge"
    label = _("Set unused files aside")
    undone_in_parts = True
    long = True

    what: Literal["findings", "former-locations"] = "findings"
    findings: list[UUID] = Field(
        default=[],
        max_length=2000,
        description=_("An id on each line. With none, all that are open."),
    )
    grace_hours: int = Field(
        default=GRACE_HOURS,
        ge=0,
        le=24 * 366,
        description=_("What is newer stays. Inside a live table it is never under 72 hours."),
    )
    quarantine_days: int = Field(
        default=7, ge=1, le=366, description=_("How long the quarantine cannot be emptied.")
    )

    def title(self) -> str:
        if self.what == "former-locations":
            return _("Purge the bytes that relocations left")
        if self.findings:
            findings = plural(len(set(self.findings)), "finding")
            return _("Purge the objects of {findings}").format(findings=findings)
        return _("Purge all orphans and unreferenced files")

    def validate_proposal(self) -> None:
        if self.findings and self.what != "findings":
            raise Invalid(_("Former locations have no findings to name."), field="params.findings")

    def cost(self) -> int:
        if self.what == "former-locations":
            lists_the_bucket = FormerLocation.objects.exists()
        else:
            lists_the_bucket = self._findings().exclude(evidence__bucket__has_key="key").exists()
        return costs.UNBOUNDED if lists_the_bucket else costs.of_every_table()

    def candidates(self, coverage: Coverage) -> list[Candidate]:
        """Lists what could go. What lies where the catalog may have left a table out must wait."""
        return [
            each if coverage.covers(each.key) else replace(each, wait=coverage.reason)
            for each in self._all_candidates()
        ]

    def _all_candidates(self) -> list[Candidate]:
        grace = timedelta(hours=self.grace_hours)
        if self.what == "former-locations":
            return purging.former_locations(FormerLocation.objects.order_by("location"), grace)
        return [
            Candidate.of_finding(finding, grace) for finding in self._findings().order_by("key")
        ]

    def _findings(self) -> QuerySet[Finding]:
        found = Finding.objects.filter(state=Finding.State.OPEN, kind__in=Reason.values)
        return found.filter(id__in=self.findings) if self.findings else found

    def plan(self) -> Plan:
        planes, grace = Planes(), timedelta(hours=self.grace_hours)
        found = self.candidates(planes.coverage)
        if self.findings and len(found) < len(set(self.findings)):
            why = _("Each must be an open orphan-object or unreferenced-file.")
            raise Invalid(why, field="params.findings")
        candidates = [
            part for each in progress.counted(found) for part in each.measured(planes, grace)
        ]
        going = [each for each in candidates if not each.wait]
        figures = {"objects": sum(p.objects for p in going), "bytes": sum(p.size for p in going)}
        no = _("Nothing is left to purge.")
        if candidates:
            first = min(candidates, key=lambda each: (each.until is None, each.until))
            no = _("All of it must wait. {reason}").format(reason=first.wait)
        guard = Guard.that(_("There is something to purge"), bool(going), yes=_("There is."), no=no)
        harms = list(self._harms(going))
        preview = Preview(
            summary=_(
                "Up to {amount} will move to the quarantine. Each is checked again first, and "
                "stays if it has changed or come into use. They can be restored until a further "
                "decision empties it, after {days} at least."
            ).format(amount=_amount(figures), days=plural(self.quarantine_days, "day")),
            changes=[
                Change(
                    action="keep" if each.wait else "quarantine",
                    subject=each.key,
                    before=each.contents,
                    note=each.wait or each.reason,
                )
                for each in candidates
            ],
            harms=harms,
            figures=figures,
            recommendation="review" if harms else "approve",
            advice=_("Find out who wrote them, and who reads them.") if harms else "",
            evidence=_evidence(found, candidates),
        )
        return Plan(guards=[*_all_was_seen(planes.coverage), guard], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        _require_all_seen(decision)
        quarantine.read_every_manifest()
        if not objects_of(decision).exists():
            self._choose(decision)
        purging.quarantine_chosen(decision)
        objects = objects_of(decision)
        spared = objects.filter(state=State.SPARED)
        note = _stayed(spared, _("These stayed where they were: {objects}."))
        if (fewer := decision.preview["figures"]["objects"] - objects.count()) > 0:
            unchosen = ngettext(
                "{n} object of the preview had gone, changed or come into use.",
                "{n} objects of the preview had gone, changed or come into use.",
                fewer,
            )
            note = join(" ", filter(None, [note, unchosen]))
        return totals(objects.exclude(state=State.SPARED)) | {
            "spared": spared.count(),
            "note": note,
        }

    def inverse(self, decision: Decision) -> Kind | None:
        is_held = quarantined().filter(decision=decision).exists()
        return RestorePurge(decision=decision.id) if is_held else None

    def _harms(self, going: list[Candidate]) -> Iterator[str]:
        reasons = {each.reason for each in going}
        if self.grace_hours < GRACE_HOURS and reasons - {Reason.UNREFERENCED}:
            yield _(
                "The grace period is cut from {usual} hours to {asked}. A program that "
                "Carbon does not know of may still be at work on these."
            ).format(usual=GRACE_HOURS, asked=self.grace_hours)
        if Reason.ORPHAN in reasons:
            yield _("Whoever reads an orphan straight from the bucket loses it at once.")

    @transaction.atomic
    def _choose(self, decision: Decision) -> None:
        """Records the objects to purge, which are no more than the owner was shown."""
        shown, planes, now = decision.preview["evidence"], Planes(), timezone.now()
        kept_until = now + timedelta(days=self.quarantine_days)
        for each in self.candidates(planes.coverage):
            if each.wait or shown.get(each.key) != each.contents:
                continue
            # A former location's grace runs from the move, and not from each file's writing.
            hours = 0 if each.reason == Reason.FORMER else self.grace_hours
            grace, count = purging.grace_for(each.reason, timedelta(hours=hours)), 0
            for batch in batches(each.members(planes, decision.proposed_at - grace)):
                if (count := count + len(batch)) > each.objects:
                    why = _("{key} holds more than was shown. Run a census.")
                    raise Stale(why.format(key=each.key))
                PurgedObject.objects.bulk_create(
                    PurgedObject(
                        decision=decision,
                        reason=each.reason,
                        location=(location := open_store().location(stored.key)),
                        folder=location.rpartition("/")[0],
                        table=each.table,
                        size=stored.size,
                        modified_at=stored.modified_at,
                        kept_until=kept_until,
                    )
                    for stored in batch
                )
        if not objects_of(decision).exists():
            raise Stale(
                _("All that it would purge has gone, changed or come into use. Nothing was moved.")
            )


class RestorePurge(Undo, frozen=True):
    __doc__ = _("Puts a purge's objects back from the quarantine, and overwrites nothing.")
    kind = "restore-purge"
    label = _("Put purged files back")
    takes_back = Purge.kind
    long = True

    @classmethod
    def choices(cls) -> Choices:
        return {"decision": _purges_held()}

    def cost(self) -> int:
        return costs.OBJECT * quarantined().filter(decision=self.decision).count()

    def plan(self) -> Plan:
        held = quarantined().filter(decision=self.original())
        taken = [
            at for batch in batches(held.iterator(), BATCH) for at in quarantine.in_place(batch)
        ]
        free, displaced = held.exclude(location__in=taken), held.filter(location__in=taken)
        figures = totals(free)
        yes, no = _("They are in the quarantine."), _("Nothing of that purge is in the quarantine.")
        guard = Guard.that(_("There is something to restore"), held.exists(), yes=yes, no=no)
        summary = _(
            "{amount} will go back. One whose place has been taken since stays in the quarantine."
        ).format(amount=_amount(figures))
        changes = _changes("keep", displaced, quarantine.DISPLACED) + _changes("restore", free)
        preview = Preview(summary=summary, changes=changes, figures=figures, harmless=True)
        return Plan(guards=[guard], preview=preview.unless_idle())

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        objects = objects_of(self.original())
        held = objects.filter(state=State.QUARANTINED)
        restored = objects.filter(state=State.RESTORED).count()
        total = restored + held.count()
        for done, purged in enumerate(held.order_by("note").iterator(), restored):
            progress.report(decision, done, total)
            quarantine.put_back(purged, _("The purge was undone."))
        lost = objects.filter(state=State.DELETED, changed_at__gt=decision.decided_at)
        note = _stayed(held | lost, _("These did not go back: {objects}."))
        return totals(objects.filter(state=State.RESTORED)) | {
            "still_quarantined": held.count(),
            "note": note,
        }


class EmptyQuarantine(Kind, frozen=True):
    __doc__ = _("Deletes for good the purged objects that have waited their time.")
    kind = "empty-quarantine"
    label = _("Delete purged files for good")
    long = True

    decision: UUID | None = Field(default=None, description=_("A purge. With none, every purge."))

    @classmethod
    def choices(cls) -> Choices:
        return {"decision": _purges_held()}

    def title(self) -> str:
        if self.decision:
            return _("Empty the quarantine of one purge")
        return _("Empty the quarantine")

    def cost(self) -> int:
        return costs.of_every_table()

    def plan(self) -> Plan:
        coverage = Planes().coverage
        held = quarantined().exclude(decision__state__in=Decision.OPEN)
        held = held.filter(decision=self.decision) if self.decision else held
        waited = held.filter(kept_until__lte=timezone.now())
        due = _covered(waited, coverage)
        figures, first = totals(due), held.aggregate(at=Min("kept_until"))["at"]
        kept = _("They are kept until {until:%Y-%m-%d %H:%M} UTC.")
        guard = Guard.that(
            _("They have waited their time"),
            waited.exists(),
            yes=_("Each has been kept for as long as its purge promised."),
            no=kept.format(until=first) if first else _("It is empty."),
        )
        guards = [*_all_was_seen(coverage), guard]
        if guard.passed and not figures["objects"]:
            guards.append(Guard.failing(_("Their places are still listed"), coverage.reason))
        purges = due.values_list("decision", flat=True).distinct()
        preview = Preview(
            summary=_(
                "{amount} will be deleted. One that a table has come to need is put back instead."
            ).format(amount=_amount(figures)),
            changes=_changes("delete", due) + _waits(held.filter(kept_until__gt=timezone.now())),
            harms=[_("This cannot be undone.")],
            figures=figures,
            evidence={str(purge): _("due") for purge in purges},
        )
        return Plan(guards=guards, preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        coverage = _require_all_seen(decision)
        objects = PurgedObject.objects.filter(decision__in=list(decision.preview["evidence"]))
        held = objects.filter(state=State.QUARANTINED)
        quarantine.empty(_covered(held, coverage))
        if objects.filter(reason=Reason.FORMER).exists():
            _forget_vacated()
        recalled = objects.filter(state=State.RESTORED, changed_at__gt=decision.decided_at)
        note = _stayed(held | recalled, _("These were not deleted: {objects}."))
        return totals(objects.filter(state=State.DELETED)) | {
            "still_quarantined": held.count(),
            "note": note,
        }


def _covered(objects: Purged, coverage: Coverage) -> Purged:
    folders = objects.values_list("folder", flat=True).distinct()
    return objects.exclude(folder__in=[at for at in folders if not coverage.covers(f"{at}/")])


def _all_was_seen(coverage: Coverage) -> list[Guard]:
    latest = [Census.objects.measured().first(), Census.objects.listings().first()]
    return [
        Guard.that(
            _("The last census is complete"),
            all(census and census.read_every_plane for census in latest),
            yes=_("It read all three planes."),
            no=_("What a census could not read may need these bytes. Run a complete one."),
        ),
        Guard.that(
            _("The catalog's listing is whole"),
            bool(coverage.key_prefixes),
            yes=_("Nothing goes from a place where the catalog may have left a table out."),
            no=coverage.reason,
        ),
        Guard.that(
            _("No restore is unsettled"),
            not Restore.objects.unsettled().exists(),
            yes=_("The database is not known to be older than the bucket."),
            no=_(
                "The database came from a backup, so what was written after it looks like litter. "
                "Recover that, and then propose settle-restore."
            ),
        ),
    ]


def _require_all_seen(decision: Decision) -> Coverage:
    """Runs those guards again in the worker, which may start or resume long after the approval."""
    if not decision.outcome:  # Once there is progress, an earlier turn has listed it.
        list_bucket_unless_recent()
    coverage = Planes().coverage
    for guard in _all_was_seen(coverage):
        if not guard.passed:
            raise GuardFailed(guard.name + ": " + guard.detail)
    return coverage


def _forget_vacated() -> None:
    """Deletes the record of each former location that is empty and can have nothing restored."""
    for former in FormerLocation.objects.filter(copied_through=None):
        may_return = quarantined().filter(location__startswith=f"{former.location}/").exists()
        if not may_return and next(open_store().list(former.location), None) is None:
            former.delete()


def _amount(figures: dict[str, int]) -> str:
    return objects_and_bytes(figures["objects"], figures["bytes"])


def _evidence(found: list[Candidate], measured: list[Candidate]) -> dict[str, str]:
    """What may go, as the census saw it, and how much of that is held back as too new."""
    going = {each.key for each in measured if not each.wait}
    too_new = _("What must wait in {folder}")
    return {each.key: each.contents for each in found if each.key in going} | {
        too_new.format(folder=each.key): each.contents
        for each in measured
        if each.wait and each.key in going
    }


def _purges_held() -> QuerySet[Decision]:
    return Decision.objects.filter(id__in=quarantined().values("decision"))


def _changes(action: str, objects: Purged, note: str = "") -> list[Change]:
    changes = [
        Change(action=action, subject=each.location, before=plural(each.size, "byte"), note=note)
        for each in objects.order_by("location")[:MAX_NAMED]
    ]
    if more := objects.count() - len(changes):
        changes.append(Change(action=action, subject=_("and {n:,} more").format(n=more), note=note))
    return changes


def _waits(objects: Purged) -> list[Change]:
    kept = _("They are kept until {until:%Y-%m-%d %H:%M} UTC.")
    return [
        Change(action="keep", subject=plural(count, "object"), note=kept.format(until=until))
        for until, count in objects.values_list("kept_until")
        .annotate(Count("id"))
        .order_by("kept_until")
    ]


def _stayed(objects: Purged, sentence: str) -> str:
    """Names them, each with its reason, for a decision's note."""
    unknown = _("A table that is damaged or being moved may need it.")
    named = [
        each.location + " (" + clause(_(each.note or unknown)) + ")"
        for each in objects.order_by("location")[:MAX_IN_NOTE]
    ]
    if more := objects.count() - len(named):
        named.append(_("and {n:,} more").format(n=more))
    return sentence.format(objects=join("; ", named)) if named else ""
