"""Decisions that confine a tenant's credentials to its own prefix, and that lift that limit."""

from abc import ABC
from dataclasses import replace
from typing import ClassVar

from governance.access import audit
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Plan, Preview
from governance.decisions.undo import require_unchanged
from governance.maintenance.base_kinds import OnTenant, tenant_slugs
from governance.maintenance.previews import count_by_kind, denied_changes, denied_harms, none_denied
from governance.maintenance.tenant_storage import TenantStorage
from governance.models import Dataset, Decision, Principal, TenantWarehouse
from governance.refusals import Invalid
from storage.messages import _

WORDS = {True: _("on"), False: _("off")}


class SetDedication(OnTenant, ABC, frozen=True):
    dedicated: ClassVar[bool]

    @classmethod
    def choices(cls) -> Choices:
        return {"workspace": tenant_slugs(dedicated_storage=not cls.dedicated)}

    def validate_proposal(self) -> None:
        if self.tenant().row.dedicated_storage == self.dedicated:
            why = _("Dedicated storage is already {state} for {workspace}.")
            why = why.format(state=WORDS[self.dedicated], workspace=self.workspace)
            raise Invalid(why, field="params.workspace")

    def preview(self, tenant: TenantStorage, denied: list[Dataset], summary: str) -> Preview:
        before, after = WORDS[tenant.row.dedicated_storage], WORDS[self.dedicated]
        bounds = replace(tenant.bounds, dedicated=self.dedicated)
        dropped = [each for each in tenant.restorable if not bounds.admit(each.binding.location)]
        harms = denied_harms(denied)
        if dropped:
            harm = _(
                "Of the dropped objects, {dropped} would be denied once restored, until "
                "relocate-tenant is applied again."
            )
            harms.append(harm.format(dropped=count_by_kind(dropped)))
        change = Change(action="set", subject="dedicated_storage", before=before, after=after)
        prefix = tenant.row.key_prefix
        return Preview(
            summary=summary,
            changes=[change, *denied_changes(denied)],
            harms=harms,
            figures={"denied": len(denied), "admitted": len(tenant.datasets) - len(denied)},
            evidence={_("Dedicated storage"): before, _("The registry's prefix"): prefix},
        )

    def apply(self, decision: Decision, actor: Principal) -> None:
        tenant = self.tenant()
        TenantWarehouse.objects.filter(id=tenant.row.id).update(dedicated_storage=self.dedicated)
        action = "dedicated" if self.dedicated else "undedicated"
        audit.record(action, tenant.workspace, actor=actor, decision=decision.id)

    def inverse(self, decision: Decision) -> Kind:
        now = self.workspace in tenant_slugs(dedicated_storage=True)
        require_unchanged(_("Dedicated storage"), left=WORDS[self.dedicated], now=WORDS[now])
        return (ShareStorage if self.dedicated else DedicateStorage)(workspace=self.workspace)


class DedicateStorage(SetDedication, frozen=True):
    __doc__ = _(
        "Confines a tenant's credentials to its own prefix, once all of its bytes are there."
    )
    kind = "dedicate-storage"
    label = _("Confine a tenant to its own storage")
    dedicated = True

    def title(self) -> str:
        return _("Dedicate storage to {workspace}").format(workspace=self.workspace)

    def plan(self) -> Plan:
        tenant = self.tenant()
        denied = tenant.outside(replace(tenant.bounds, dedicated=True))
        guard = none_denied(denied, remedy=_("Fix any drift, then propose relocate-tenant for"))
        guards = [guard, *tenant.registry_guards(), tenant.not_moving()]
        prefix = tenant.row.key_prefix
        summary = _("Credentials will be given only below {prefix}.").format(prefix=prefix)
        return Plan(guards=guards, preview=self.preview(tenant, denied, summary))


class ShareStorage(SetDedication, frozen=True):
    __doc__ = _(
        "Turns dedicated storage off: the shared prefix is within the tenant's bounds again."
    )
    kind = "share-storage"
    label = _("Let a tenant use shared storage")
    dedicated = False

    def title(self) -> str:
        return _("Let {workspace} use the shared warehouse").format(workspace=self.workspace)

    def plan(self) -> Plan:
        tenant = self.tenant()
        denied = tenant.newly_outside(replace(tenant.bounds, dedicated=False))
        births = _("stay in its own") if tenant.is_relocated else _("go to the shared")
        summary = _(
            "Credentials can be given below {prefix} too, still for one table at a time. No byte "
            "moves, and births {births} warehouse."
        ).format(prefix=tenant.shared.key_prefix, births=births)
        guard = none_denied(denied, remedy=_("Propose repair-registry first"))
        return Plan(guards=[guard], preview=self.preview(tenant, denied, summary))
