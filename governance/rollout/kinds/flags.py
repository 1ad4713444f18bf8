"""Decisions that set a flag, or pin one dataset to a side."""

from abc import ABC
from typing import Any, Literal
from uuid import UUID

from django.db import transaction

from governance.census.planes import Planes
from governance.datasets.commits import lock_for_write
from governance.decisions import costs
from governance.decisions.kind import Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import PHASE, ROUTES, Target
from governance.door import routing_facts
from governance.door.mirror.sync import request_sync
from governance.door.routing import Flags, mode_of
from governance.estate.attach.ports import is_write_port
from governance.models import Dataset, Decision, MovedMirror, Principal
from governance.models.routing import Installation, Phase, ReadFlag, WriteFlag, WriteMode
from governance.refusals import Invalid, PromotionRequired
from governance.rollout import canaries
from governance.rollout.exposure import reroute
from governance.rollout.kinds.base import OnDataset, find_port, find_table
from governance.rollout.losses import copy_each, with_iceberg_losses
from storage.messages import _, ngettext

UNSET = "unset"


class SetFlag(Kind, ABC, frozen=True):
    """Sets a flag for a port, a dataset or both. With neither, it is for everything."""

    port: Text | None = None
    object: UUID | None = None

    @property
    def key(self) -> tuple[UUID | None, str | None]:
        return self.object, self.port

    @property
    def scope(self) -> str:
        dataset = find_table(self.object) if self.object else _("every dataset")
        return _("{dataset} via {port}").format(dataset=dataset, port=self.port or _("every port"))

    def validate_proposal(self) -> None:
        if self.port and not (self.kind == "set-write-flag" and is_write_port(self.port)):
            find_port(self.port)
        if self.object:
            _refuse_if_flags_are_moot(find_table(self.object))

    def with_mode(self, flags: Flags, mode: str) -> Flags:
        others = {key: other for key, other in flags.items() if key != self.key}
        return others if mode == UNSET else {**others, self.key: mode}

    def store(self, model: type[ReadFlag | WriteFlag], mode: str) -> dict[str, Any]:
        flag = model.objects.filter(port=self.port, dataset=self.object)
        was = flag.values_list("mode", flat=True).first()
        if mode == UNSET:
            flag.delete()
        elif not flag.update(mode=mode):
            model.objects.create(port=self.port, dataset_id=self.object, mode=mode)
        return {"was": was or UNSET}

    def inverse(self, decision: Decision) -> Kind:
        return self.model_copy(update={"mode": decision.outcome["was"]})


class SetReadFlag(SetFlag, frozen=True):
    __doc__ = _("Sets the read mode of a port, a dataset or both; with neither, of everything.")
    kind = "set-read-flag"
    label = _("Choose which side reads come from")

    mode: Literal["off", "shadow", "iceberg", "unset"]

    def title(self) -> str:
        return _("Set the read mode of {scope} to {mode}").format(scope=self.scope, mode=self.mode)

    def targets(self) -> list[Target]:
        return [PHASE.shared, ROUTES]

    def plan(self) -> Plan:
        planes = Planes()
        was = planes.flags.get(self.key, UNSET)
        change = Change(action="set", subject=self.scope, before=was, after=self.mode)
        return _plan_reads(planes, self.with_mode(planes.flags, self.mode), change, self.port)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        # The flag is now the owner's, and no canary may unset it.
        MovedMirror.objects.filter(port=self.port or "", dataset=self.object).delete()
        return self.store(ReadFlag, self.mode)


class SetWriteFlag(SetFlag, frozen=True):
    __doc__ = _("Starts or stops mirroring the writes of a port, a dataset, both, or everything.")
    kind = "set-write-flag"
    label = _("Start or stop copying writes to Iceberg")

    mode: Literal["off", "mirror", "native", "unset"]

    def title(self) -> str:
        return _("Set the write mode of {scope} to {mode}").format(scope=self.scope, mode=self.mode)

    def validate_proposal(self) -> None:
        super().validate_proposal()
        if self.mode == "native" and not (self.object and find_table(self.object).native):
            why = _(
                "A flag cannot make a dataset native. Propose promote, which proves both sides "
                "equal first."
            )
            raise PromotionRequired(why, field="params.mode")

    def plan(self) -> Plan:
        flags = routing_facts.flags(WriteFlag)
        starting, stopping = self._moving(flags)
        was = flags.get(self.key, UNSET)
        summary = _("Datasets that start to be mirrored: {starting}. That stop: {stopping}.")
        harm = ngettext(
            "{n} mirror will lag from its next write.",
            "{n} mirrors will lag from their next write.",
            len(stopping),
        )
        preview = Preview(
            summary=summary.format(starting=len(starting), stopping=len(stopping)),
            changes=[
                Change(action="set", subject=self.scope, before=was, after=self.mode),
                *(Change.to(each, "mirror") for each in starting),
                *(Change.to(each, "unmirror") for each in stopping),
            ],
            harms=[harm] if stopping else [],
            evidence={_("The flag"): was},
        )
        return Plan(guards=[], preview=with_iceberg_losses(preview, starting))

    def cost(self) -> int:
        if self.mode == WriteMode.OFF:  # No mirror starts, so none is compared.
            return 0
        mirrors = Dataset.objects.tables().filter(storage_backend="postgres", binding__isnull=False)
        return costs.of_rows(mirrors.filter(id=self.object) if self.object else mirrors)

    def is_long(self) -> bool:
        return bool(self._moving(routing_facts.flags(WriteFlag))[0])

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        """The flag is set only once each new mirror has been copied."""
        if "was" in decision.outcome:  # An earlier attempt got this far.
            return dict(decision.outcome)
        starting, __ = self._moving(routing_facts.flags(WriteFlag))
        copy_each(starting, decision)
        with transaction.atomic():
            outcome = self.store(WriteFlag, self.mode)
            for dataset in starting:
                request_sync(dataset)  # For what was written meanwhile.
            Decision.objects.filter(id=decision.id).update(outcome=outcome)
        return outcome

    def _moving(self, flags: Flags) -> tuple[list[Dataset], list[Dataset]]:
        def mirrored(under: Flags) -> set[Dataset]:
            return {d for d in tables if mode_of(under, d.id, self.port)[0] == WriteMode.MIRROR}

        tables = [each for each in Planes().datasets if not each.native]
        before, after = mirrored(flags), mirrored(self.with_mode(flags, self.mode))
        return sorted(after - before, key=str), sorted(before - after, key=str)


class Pin(OnDataset, frozen=True):
    __doc__ = _(
        "Holds one dataset's reads to a side, in place of any flags that it has for single ports."
    )
    kind = "pin"
    label = _("Hold a dataset's reads to one side")

    substrate: Literal["postgres", "iceberg", "unset"]

    def title(self) -> str:
        if self.substrate == UNSET:
            return _("Unpin {dataset}").format(dataset=self.dataset())
        title = _("Pin the reads of {dataset} to {substrate}")
        return title.format(dataset=self.dataset(), substrate=self.substrate)

    def validate_proposal(self) -> None:
        _refuse_if_flags_are_moot(self.dataset())
        if not (guard := self._side_has_its_rows()).passed:
            raise Invalid(guard.detail, field="params.substrate")

    def cost(self) -> int:
        return 0

    def targets(self) -> list[Target]:
        return [*super().targets(), ROUTES]

    def lock(self) -> None:
        lock_for_write(self.dataset().id)

    def plan(self) -> Plan:
        planes = Planes()
        flags = {key: mode for key, mode in planes.flags.items() if key[0] != self.object}
        flags |= {(self.object, None): self._mode} if self._mode else {}
        change = Change.to(self.dataset(), "pin", before=self._pinned(), after=self.substrate)
        plan = _plan_reads(planes, flags, change, None)
        return Plan(guards=[self._side_has_its_rows(), *plan.guards], preview=plan.preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        was = self._pinned()
        ReadFlag.objects.filter(dataset=self.object).delete()
        MovedMirror.objects.filter(dataset=self.object).delete()
        if self._mode:
            ReadFlag.objects.create(dataset_id=self.object, mode=self._mode)
        return {"was": was}

    def inverse(self, decision: Decision) -> Kind:
        return Pin(object=self.object, substrate=decision.outcome["was"])

    def _side_has_its_rows(self) -> Guard:
        dataset = self.dataset()
        return Guard.that(
            _("No native is pinned to PostgreSQL"),
            not (dataset.native and self.substrate == "postgres"),
            yes=_("This pins no native there."),
            no=_(
                "{dataset} is a native, and PostgreSQL lacks its rows. To move them there, propose "
                "demote."
            ).format(dataset=dataset),
        )

    @property
    def _mode(self) -> str | None:
        return {"postgres": "off", "iceberg": "iceberg"}.get(self.substrate)

    def _pinned(self) -> str:
        flag = ReadFlag.objects.filter(dataset=self.object, port=None).first()
        return UNSET if flag is None else "iceberg" if flag.mode == "iceberg" else "postgres"


def _refuse_if_flags_are_moot(dataset: Dataset) -> None:
    if dataset.native and Installation.current_phase().reached(Phase.P5):
        why = _("{dataset} is a native, and from P5 flags apply to postgres datasets only.")
        raise Invalid(why.format(dataset=dataset), field="params.object")


def _plan_reads(planes: Planes, flags: Flags, change: Change, port: str | None) -> Plan:
    rerouting = reroute(planes, flags=flags)
    moving = [str(one) for one in canaries.running(port).filter(moves="mode") if not change.object]
    yes, no = _("No mode canary is in the way."), _("Stop these first")
    guard = Guard.clear_of(_("No canary is moving this mode"), moving, yes=yes, no=no)
    exposed, fixed = len(rerouting.exposed), len(rerouting.fixed)
    summary = _(
        "{moved} routes of mirrors change side. {exposed} pairs are exposed, and {fixed} fixed."
    ).format(moved=rerouting.mirrors_moved, exposed=exposed, fixed=fixed)
    evidence = {_("The flag"): change.before, **rerouting.evidence}
    preview = rerouting.preview(summary, change, evidence=evidence)
    if exposed:
        advice = _("This routes natives to PostgreSQL, so their reads will be refused.")
        preview = preview.rejected(advice)
    return Plan(guards=[guard], preview=preview)
