"""Decisions that move datasets from PostgreSQL to Iceberg, and back."""

from abc import ABC, abstractmethod
from functools import partial
from hashlib import sha256
from typing import Annotated, Any, Self
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import QuerySet
from pydantic import Field, model_validator

from governance import locks
from governance.census.check import each_dataset
from governance.census.checks.mirrors import mismatch_of
from governance.census.planes import Planes
from governance.datasets.commits import seal, table_of
from governance.datasets.warehouses import warehouse_for_birth
from governance.decisions import costs, progress
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview, some_of
from governance.decisions.targets import PHASE, Target
from governance.door.mirror import sync
from governance.door.mirror.comparison import UnreadableValue, compare_native, compare_sides
from governance.door.mirror.copy_to_iceberg import SyncStopped
from governance.door.mirror.copy_to_postgres import copy_back, extra_keys_lost
from governance.door.routing import route
from governance.door.routing_facts import dataset_facts
from governance.gate.stamps import release, stamp
from governance.models import (
    AuditRecord,
    Dataset,
    Decision,
    MovedMirror,
    Phase,
    Principal,
    Stamp,
    Substrate,
    WriteFlag,
    WriteMode,
)
from governance.refusals import GuardFailed, Invalid, WarehouseDrift
from governance.rollout import losses
from governance.rollout.exposure import pair_change
from governance.rollout.kinds import broken_mirrors
from governance.rollout.kinds.base import (
    find_table,
    in_postgres,
    lock_both_sides,
    phase_guard,
    tables,
)
from storage.messages import _, join


class MoveDatasets(Kind, ABC, frozen=True):
    """Moves each dataset in its own transaction, so a run that is cut short can go on."""

    long = True
    undone_in_parts = True

    object: UUID | None = None
    objects: Annotated[list[UUID], Field(max_length=500)] = []

    @model_validator(mode="after")
    def _names_a_dataset(self) -> Self:
        if not self.ids:
            raise ValueError(_("name an object, or a list of objects"))
        return self

    @property
    def ids(self) -> list[UUID]:
        return list(dict.fromkeys([self.object, *self.objects] if self.object else self.objects))

    @property
    def named(self) -> str:
        if len(self.ids) == 1:
            return str(find_table(self.ids[0]))
        return _("{n} datasets").format(n=len(self.ids))

    def datasets(self) -> list[Dataset]:
        return [find_table(each) for each in self.ids]

    def cost(self) -> int:
        return costs.of_rows(Dataset.objects.filter(id__in=self.ids))

    def targets(self) -> list[Target]:
        return [PHASE.shared, *(Target.of("dataset", each) for each in self.ids)]

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        start = decision.outcome.get("done", 0)
        for done, dataset_id in enumerate(self.ids[start:], start):
            progress.report(decision, done, len(self.ids))
            try:
                with locks.session_lock(locks.Lock.SYNC, dataset_id, wait=True):
                    self.move(dataset_id, decision, actor)
            except SyncStopped as stop:
                dataset, why = find_table(dataset_id), _("{dataset} has not moved. {reason}{moved}")
                moved = " " + _("The {n} before it have moved.").format(n=done) if done else ""
                raise GuardFailed(why.format(dataset=dataset, reason=stop, moved=moved)) from None
        return {"moved": len(self.ids)}

    def reversed_by(self, kind: type["MoveDatasets"], standing: QuerySet[Dataset]) -> Kind | None:
        """The decision of that kind, for those of its datasets that are still where it put them."""
        found = set(standing.filter(id__in=self.ids).values_list("id", flat=True))
        if len(found) == len(self.ids):
            return kind(object=self.object, objects=self.objects)
        return kind(objects=[each for each in self.ids if each in found]) if found else None

    @abstractmethod
    def move(self, dataset_id: UUID, decision: Decision, actor: Principal) -> None: ...


def _sides(datasets: list[Dataset]) -> dict[str, str]:
    """Where each lives. A write does not make it stale: rows are compared under the lock."""
    return {each.handle: _("a native") if each.native else _("in PostgreSQL") for each in datasets}


class Promote(MoveDatasets, frozen=True):
    __doc__ = _("Makes PostgreSQL datasets natives, once both sides are proved equal.")
    kind = "promote"
    label = _("Move datasets to Iceberg")

    @classmethod
    def choices(cls) -> Choices:
        return {"objects": in_postgres()}

    def title(self) -> str:
        return _("Promote {datasets} to Iceberg").format(datasets=self.named)

    def validate_proposal(self) -> None:
        if natives := [each.name for each in self.datasets() if each.native]:
            why = _("Already native: {datasets}.")
            raise Invalid(why.format(datasets=", ".join(natives)), field="params.object")

    def plan(self) -> Plan:
        planes, datasets = Planes(), self.datasets()
        exposed = _exposed(datasets, planes)
        comparable = [one for one in datasets if one.caught_up and not one.native]
        mismatches = each_dataset(progress.counted(comparable), partial(mismatch_of, planes=planes))
        differing = [
            join(": ", [seen.subject and seen.subject.name, seen.summary]) for seen in mismatches
        ]
        blocked = [join(": ", [one, why]) for one in datasets if (why := _obstacle(one))]
        yes, no = _("Nothing stands in the way of a last copy."), _("Not yet")
        syncable = Guard.clear_of(_("Each can be synced"), blocked, yes=yes, no=no)
        yes = _("Those that are caught up are equal on both sides.")
        no = _("Find out why, then propose recopy-mirror")
        equal = Guard.clear_of(_("No caught-up mirror differs"), differing, yes=yes, no=no)
        stamps = [Change.to(one, "stamp", before="postgres", after="iceberg") for one in datasets]
        note = _("Its rows are copied to Iceberg first.")
        copies = [
            Change.to(one, "copy", note=note)
            for one in datasets
            if not (one.caught_up and hasattr(one, "mirror"))
        ]
        harm = _("{n} pairs will be exposed, and go stale from the next write.")
        preview = Preview(
            summary=_(
                "Writes wait while the last changes are copied and both sides are proved equal. "
                "From then on rows are written to Iceberg alone. Those in PostgreSQL stay until an "
                "owner reclaims them."
            ),
            changes=stamps + copies + exposed,
            harms=[harm.format(n=len(exposed))] if exposed else [],
            figures={"datasets": len(datasets), "exposed": len(exposed)},
            recommendation="review" if exposed else "approve",
            advice=_("Put those ports under the column first.") if exposed else "",
            evidence=_sides(datasets) | _pairs(exposed),
        )
        preview = losses.with_iceberg_losses(_with_extra_keys(preview, datasets), datasets)
        return Plan(guards=[phase_guard(Phase.P0), syncable, equal], preview=preview)

    def move(self, dataset_id: UUID, decision: Decision, actor: Principal) -> None:
        shown = decision.preview["evidence"]
        # Copies the bulk of it before writers are made to wait.
        sync.sync(dataset_id, approved=losses.approved_loss(decision, find_table(dataset_id)))
        with transaction.atomic():
            if lock_both_sides(dataset_id).native:
                return
            sync.sync(dataset_id)
            dataset = find_table(dataset_id)
            sides = compare_sides(dataset, table_of(dataset))
            if isinstance(sides, UnreadableValue) or not sides.comparison.identical:
                raise SyncStopped(_("Its sides are not identical: {sides}.").format(sides=sides))
            __, keys = losses.left_behind(dataset)
            if keys and _keys_evidence(dataset, keys).items() - shown.items():
                why = _("Its rows now have the extra keys {keys}. Propose anew.")
                raise SyncStopped(why.format(keys=losses.some_keys(keys)))
            # A canary's rollback has either taken its flag by now, or will find a native.
            list(MovedMirror.objects.filter(dataset=dataset).select_for_update().order_by("id"))
            if unseen := _pairs(_exposed([dataset], Planes())).keys() - shown.keys():
                why = _("It would now expose {pairs}. Propose anew.")
                raise SyncStopped(why.format(pairs=some_of(sorted(unseen))))
            seal(dataset, "promote", actor_name=actor.name, transaction_id=uuid4())
            snapshot = sides.snapshot_id
            stamp(dataset, Substrate.ICEBERG, snapshot_id=snapshot, decision=decision, actor=actor)

    def inverse(self, decision: Decision) -> Kind | None:
        stamped = Stamp.objects.filter(decision=decision).values("dataset")
        return self.reversed_by(Demote, tables().filter(id__in=stamped))


def _exposed(datasets: list[Dataset], planes: Planes) -> list[Change]:
    return [
        pair_change("expose", dataset, port.name)
        for dataset in datasets
        for port in planes.ports
        if route(dataset_facts(dataset).promoted(), port, planes.flags).exposed
    ]


def _pairs(exposed: list[Change]) -> dict[str, str]:
    return {each.subject + " " + each.note: _("to be exposed") for each in exposed}


def _with_extra_keys(preview: Preview, datasets: list[Dataset]) -> Preview:
    harm = _(
        "{n} rows of {dataset} have extra keys, which are no columns and will be left behind in "
        "PostgreSQL: {keys}."
    )
    total = 0
    for dataset in progress.counted(datasets):
        holding, keys = losses.left_behind(dataset)
        if holding:
            total += holding
            preview = preview.warning_of(
                [harm.format(n=holding, dataset=dataset, keys=losses.some_keys(keys))],
                figures={"rows_with_extra_keys": total},
                evidence=_keys_evidence(dataset, keys),
                advice=_("To take those keys along, first add them to the dataset as columns."),
            )
    return preview


def _keys_evidence(dataset: Dataset, keys: list[str]) -> dict[str, str]:
    checksum = sha256(repr(keys).encode()).hexdigest()[:12]
    name = _("The extra keys of {dataset}").format(dataset=dataset.handle)
    return {name: _("{n} keys, checksum {checksum}").format(n=len(keys), checksum=checksum)}


def _obstacle(dataset: Dataset) -> str | None:
    if not hasattr(dataset, "binding"):
        try:
            warehouse_for_birth(dataset.project.workspace)
        except WarehouseDrift as drift:
            return drift.detail
    return sync.obstacle(dataset) or broken_mirrors.obstacle(dataset)


class Demote(MoveDatasets, frozen=True):
    __doc__ = _("Copies natives back to PostgreSQL, and keeps their tables as mirrors.")
    kind = "demote"
    label = _("Move datasets back to PostgreSQL")

    @classmethod
    def choices(cls) -> Choices:
        return {"objects": tables().natives()}

    def title(self) -> str:
        return _("Move {datasets} back to PostgreSQL").format(datasets=self.named)

    def validate_proposal(self) -> None:
        if others := [each.name for each in self.datasets() if not each.native]:
            why = _("Already in PostgreSQL: {datasets}.")
            raise Invalid(why.format(datasets=", ".join(others)), field="params.object")

    def plan(self) -> Plan:
        datasets = self.datasets()
        guard = Guard.clear_of(
            _("No row is stranded"),
            [
                join(": ", [one, why])
                for one in progress.counted(datasets)
                if one.native and (why := _stranded(one))
            ],
            yes=_("What PostgreSQL holds now, Iceberg has held too."),
            no=_("These would be overwritten, so propose declare-substrate first"),
        )
        preview = Preview(
            summary=_(
                "Writes wait while every row is copied back and read back. From then on rows are "
                "written to PostgreSQL, and the table is a mirror."
            ),
            changes=[change for one in datasets for change in _demotion(one)],
            harms=[_("Engines can no longer write to it.")],
            evidence=_sides(datasets),
        )
        lost = {one: n for one in datasets if guard.passed and (n := extra_keys_lost(one))}
        if lost:
            harm = _(
                "{n} leftover rows of {dataset} were deleted or changed in Iceberg, and the values "
                "of their extra keys will be lost."
            )
            preview = preview.warning_of(
                [harm.format(n=count, dataset=one) for one, count in lost.items()],
                figures={"rows_with_extra_keys": sum(lost.values())},
                evidence={_lost_keys(one): str(count) for one, count in lost.items()},
                advice=_("Those values exist nowhere else. Save them from dataset_rows first."),
            )
        return Plan(guards=[guard], preview=preview)

    @transaction.atomic
    def move(self, dataset_id: UUID, decision: Decision, actor: Principal) -> None:
        dataset = lock_both_sides(dataset_id)
        if not dataset.native:
            return
        if sides := _stranded(dataset):
            raise SyncStopped(_("It has stranded rows: {sides}.").format(sides=sides))
        lost = extra_keys_lost(dataset)
        if lost > int(decision.preview["evidence"].get(_lost_keys(dataset), 0)):
            why = _("Now {n} rows would lose their extra keys. Propose anew.")
            raise SyncStopped(why.format(n=lost))
        copy_back(dataset, actor=actor)
        release(dataset, decision=decision, actor=actor)
        _native_flags(dataset).update(mode=WriteMode.MIRROR)

    def inverse(self, decision: Decision) -> Kind | None:
        demotions = AuditRecord.objects.filter(action="demoted", subject_id__in=map(str, self.ids))
        latest = dict(demotions.order_by("at").values_list("subject_id", "detail__decision"))
        own = [dataset_id for dataset_id, by in latest.items() if by == str(decision.id)]
        return self.reversed_by(Promote, in_postgres().filter(id__in=own))


def _demotion(dataset: Dataset) -> list[Change]:
    changes = [
        Change.to(dataset, "stamp", before=dataset.storage_backend, after="postgres"),
        Change.to(dataset, "copy", note=_("Its rows in PostgreSQL are replaced by Iceberg's.")),
    ]
    if _native_flags(dataset).exists():
        note = _("Its write flags")
        changes.append(Change.to(dataset, "set", before="native", after="mirror", note=note))
    return changes


def _native_flags(dataset: Dataset) -> QuerySet[WriteFlag]:
    return WriteFlag.objects.filter(dataset=dataset, mode=WriteMode.NATIVE)


def _lost_keys(dataset: Dataset) -> str:
    return _("The count of rows of {dataset} that lose extra keys").format(dataset=dataset.handle)


def _stranded(dataset: Dataset) -> str | None:
    if not dataset.rows.exists():
        return None
    sides = compare_native(dataset, table_of(dataset))
    return str(sides) if isinstance(sides, UnreadableValue) or sides.stranded else None
