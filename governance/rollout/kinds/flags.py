"""Decisions that set a read flag or a write flag."""

from abc import ABC
from typing import Any, ClassVar, Literal
from uuid import UUID

from django.db import transaction

from governance.census.planes import Planes
from governance.decisions import costs
from governance.decisions.kind import Choices, Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import PHASE, ROUTES, Target
from governance.decisions.undo import require_unchanged
from governance.door import routing_facts
from governance.door.mirror.sync import request_sync
from governance.door.routing import Flags, mode_of
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.ports import is_write_port
from governance.models import Dataset, DatasetQuerySet, Decision, MovedMirror, Principal
from governance.models.routing import Installation, Phase, ReadFlag, WriteFlag, WriteMode
from governance.refusals import Invalid, PromotionRequired
from governance.rollout import canaries
from governance.rollout.exposure import reroute
from governance.rollout.kinds.base import (
    find_port,
    find_table,
    in_postgres,
    port_names,
    tables,
)
from governance.rollout.losses import copy_each, with_iceberg_losses
from storage.messages import _, ngettext

UNSET = "unset"


class SetFlag(Kind, ABC, frozen=True):
    """Sets a flag for a port, a dataset or both. With neither, it is for everything."""

    flags: ClassVar[type[ReadFlag | WriteFlag]]

    port: Text | None = None
    object: UUID | None = None

    @classmethod
    def choices(cls) -> Choices:
        return {"port": port_names(), "object": flaggable()}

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
            refuse_if_flags_are_moot(find_table(self.object))

    def with_mode(self, flags: Flags, mode: str) -> Flags:
        others = {key: other for key, other in flags.items() if key != self.key}
        return others if mode == UNSET else {**others, self.key: mode}

    def current(self) -> str:
        flag = self.flags.objects.filter(port=self.port, dataset=self.object)
        return flag.values_list("mode", flat=True).first() or UNSET

    def changes(self, mode: str) -> list[Change]:
        was = self.current()
        return [Change(action="set", subject=self.scope, before=was, after=mode)] * (was != mode)

    def store(self, mode: str) -> dict[str, Any]:
        flag = self.flags.objects.filter(port=self.port, dataset=self.object)
        was = self.current()
        if mode == UNSET:
            flag.delete()
        elif not flag.update(mode=mode):
            self.flags.objects.create(port=self.port, dataset_id=self.object, mode=mode)
        return {"was": was}

    def inverse(self, decision: Decision) -> Kind | None:
        was, left = decision.outcome["was"], decision.params["mode"]
        require_unchanged(_("The flag"), left=left, now=self.current())
        return self.model_copy(update={"mode": was}) if was != left else None


class SetReadFlag(SetFlag, frozen=True):
    __doc__ = _("Sets the read mode of a port, a dataset or both; with neither, of everything.")
    kind = "set-read-flag"
    label = _("Choose which side reads come from")
    flags = ReadFlag

    mode: Literal["off", "shadow", "iceberg", "unset"]

    def title(self) -> str:
        return _("Set the read mode of {scope} to {mode}").format(scope=self.scope, mode=self.mode)

    def targets(self) -> list[Target]:
        return [PHASE.shared, ROUTES]

    def plan(self) -> Plan:
        planes = Planes()
        flags, evidence = self.with_mode(planes.flags, self.mode), {_("The flag"): self.current()}
        moving = [] if self.object else canaries.running(self.port).filter(moves="mode")
        guard = Guard.clear_of(
            _("No canary is moving this mode"),
            [str(canary) for canary in moving],
            yes=_("No mode canary is in the way."),
            no=_("Stop these first"),
        )
        return Plan(
            guards=[guard], preview=preview_reads(planes, flags, self.changes(self.mode), evidence)
        )

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        # The flag is now the owner's, and no canary may unset it.
        MovedMirror.objects.filter(port=self.port or "", dataset=self.object).delete()
        return self.store(self.mode)


class SetWriteFlag(SetFlag, frozen=True):
    __doc__ = _("Starts or stops mirroring the writes of a port, a dataset, both, or everything.")
    kind = "set-write-flag"
    label = _("Start or stop copying writes to Iceberg")
    flags = WriteFlag

    mode: Literal["off", "mirror", "native", "unset"]

    @classmethod
    def choices(cls) -> Choices:
        return super().choices() | {
            "port": sorted({*port_names(), *Mapping.attached().write_ports})
        }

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
                *self.changes(self.mode),
                *(Change.to(each, "mirror") for each in starting),
                *(Change.to(each, "unmirror") for each in stopping),
            ],
            harms=[harm] if stopping else [],
            evidence={_("The flag"): was},
        )
        return Plan(guards=[], preview=with_iceberg_losses(preview, starting).unless_idle())

    def cost(self) -> int:
        if self.mode == "off":  # No mirror starts, so none is compared.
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
            outcome = self.store(self.mode)
            for dataset in starting:
                request_sync(dataset)  # For what was written meanwhile.
            Decision.objects.filter(id=decision.id).update(outcome=outcome)
        return outcome

    def _moving(self, flags: Flags) -> tuple[list[Dataset], list[Dataset]]:
        def mirrored(under: Flags) -> set[Dataset]:
            return {d for d in datasets if mode_of(under, d.id, self.port)[0] == WriteMode.MIRROR}

        datasets = [each for each in Planes().datasets if not each.native]
        before, after = mirrored(flags), mirrored(self.with_mode(flags, self.mode))
        return sorted(after - before, key=str), sorted(before - after, key=str)


def flaggable() -> DatasetQuerySet:
    return in_postgres() if Installation.current_phase().reached(Phase.P5) else tables()


def refuse_if_flags_are_moot(dataset: Dataset) -> None:
    if dataset.native and Installation.current_phase().reached(Phase.P5):
        why = _("{dataset} is a native, and from P5 flags apply to postgres datasets only.")
        raise Invalid(why.format(dataset=dataset), field="params.object")


def preview_reads(
    planes: Planes, flags: Flags, changes: list[Change], evidence: dict[str, str]
) -> Preview:
    """Previews these changes, after which the read flags are `flags`."""
    rerouting = reroute(planes, flags=flags)
    exposed, fixed = len(rerouting.exposed), len(rerouting.fixed)
    summary = _(
        "{moved} routes of mirrors change side. {exposed} pairs are exposed, and {fixed} fixed."
    ).format(moved=rerouting.mirrors_moved, exposed=exposed, fixed=fixed)
    preview = rerouting.preview(summary, *changes, evidence=evidence | rerouting.evidence)
    if exposed:
        advice = _("This routes natives to PostgreSQL, so their reads will be refused.")
        preview = preview.rejected(advice)
    return preview.unless_idle()
