"""The decision that deletes a tenant and all that it holds, after a waiting period."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import Count, Sum

from governance.datasets.warehouses import Registration
from governance.decisions import costs
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview, some_of
from governance.decisions.targets import WAREHOUSES, Target
from governance.i18n import plural
from governance.maintenance.base_kinds import Slug
from governance.maintenance.erasure.holdings import Holdings
from governance.maintenance.erasure.rows import location_of
from governance.maintenance.erasure.tenant import delete_tenant, may_delete_from
from governance.maintenance.previews import count_by_kind, no_move_under_way
from governance.models import (
    Dataset,
    Decision,
    Principal,
    Relocation,
    Restore,
    Substrate,
    Workspace,
)
from governance.refusals import Invalid
from storage.catalog import open_catalog_as_admin
from storage.messages import _


class DeleteTenant(Kind, frozen=True):
    __doc__ = _("Deletes a tenant, with its datasets, files and grants, after a waiting period.")
    kind = "delete-tenant"
    label = _("Delete a tenant")
    long = True
    may_be_a_step = False

    workspace: Slug

    @classmethod
    def choices(cls) -> Choices:
        return {"workspace": sorted(Workspace.objects.values_list("slug", flat=True))}

    def holdings(self) -> Holdings:
        if workspace := Workspace.objects.filter(slug=self.workspace).first():
            return Holdings(workspace)
        why = _("There is no tenant {slug!r}.")
        raise Invalid(why.format(slug=self.workspace), field="params.workspace")

    def title(self) -> str:
        return _("Delete the tenant {slug}").format(slug=self.workspace)

    def waiting_period(self) -> timedelta:
        period: timedelta = settings.TENANT_DELETION_WAIT
        return period

    def cost(self) -> int:
        return costs.of_tables(Dataset.objects.filter(project__workspace__slug=self.workspace))

    def targets(self) -> list[Target]:
        return [WAREHOUSES.shared, Target.of("tenant", self.workspace)]

    def plan(self) -> Plan:
        holdings = self.holdings()
        datasets = list(holdings.datasets.with_related())
        changes = list(_changes(holdings, datasets))
        summary = _(
            "After a wait of {wait} from its approval, {tenant} will be deleted with its files, "
            "history and grants. Until then this can be cancelled. After that it cannot be "
            "undone. The tenant holds {datasets}."
        ).format(
            wait=plural(self.waiting_period().days, "day"),
            tenant=holdings.workspace,
            datasets=count_by_kind(datasets),
        )
        stated = holdings.datasets.live().aggregate(n=Count("row_count"), rows=Sum("row_count"))
        is_counted = stated["n"] == holdings.datasets.tables().count()
        preview = Preview(
            summary=summary,
            changes=changes,
            harms=list(_harms(holdings, datasets)),
            figures={"datasets": len(datasets)}
            | ({"rows": stated["rows"] or 0} if is_counted else {}),
            recommendation="review",
            advice=_("Revoke its grants first, and see who misses it during the wait."),
            # A new dataset shows that somebody still uses the tenant.
            evidence={_("The tenant"): str(holdings.workspace.id)}
            | {_("The dataset {id}").format(id=each.id): _(each.kind) for each in datasets},
        )
        return Plan(guards=_guards(holdings), preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        """It goes by the tenant's id: once that is deleted, another may take the slug."""
        workspace = Workspace.objects.filter(id=decision.preview["evidence"]["The tenant"]).first()
        if workspace is None:  # The worker died just after its last step.
            return {"datasets": decision.preview["figures"]["datasets"]}
        return delete_tenant(workspace, decision, actor=actor)


def _guards(holdings: Holdings) -> list[Guard]:
    row, moves = holdings.registry, Relocation.objects.filter(dataset__in=holdings.datasets)
    drift = (
        row and holdings.warehouse and Registration.read(row, open_catalog_as_admin()).prefix_drift
    )
    return [
        Guard.clear_of(
            _("It takes nothing of another's"),
            holdings.of_others(),
            yes=_("All that would be deleted is this tenant's."),
            no=_("These lie in its storage, or need its files"),
        ),
        Guard.that(
            _("No prefix drift"),
            not drift,
            yes=_("The registry and the catalog agree on where its files are."),
            no=(drift or "") + " " + _("Propose repair-registry."),
        ),
        Guard.clear_of(
            _("None is protected"),
            holdings.protected(),
            yes=_("The catalog protects none of them against deletion."),
            no=_("The catalog protects these against deletion"),
        ),
        no_move_under_way(
            sorted({str(each.decision) for each in moves}),
            yes=_("Nothing else is moving this tenant."),
        ),
        Guard.that(
            _("No restore is unsettled"),
            not Restore.objects.unsettled().exists(),
            yes=_("The database knows of all that the bucket holds."),
            no=_("No file is deleted while a restore is unsettled. Settle it first."),
        ),
    ]


def _changes(holdings: Holdings, datasets: list[Dataset]) -> Iterator[Change]:
    workspace, bound = holdings.workspace, set[str | None]()
    for each in datasets:
        note = _("It has been dropped.") if each.status == Dataset.Status.DELETED else ""
        bound.add(location_of(each))
        yield Change.to(each, "erase", note=note)
    for table in holdings.occupants():
        if table.location not in bound:
            note = _("It is in the tenant's warehouse, and has no dataset.")
            yield Change(action="erase", subject=str(table.ref), note=note)
    if warehouse := holdings.warehouse:
        note = _("Its warehouse, and every file below its prefix.")
        yield Change(action="erase", subject=warehouse.key_prefix, note=note)
    note = _("The tenant, with its catalogs, schemas, projects, grants, tags and policies.")
    yield Change(action="erase", subject=workspace.slug, note=note)


def _harms(holdings: Holdings, datasets: list[Dataset]) -> Iterator[str]:
    holders = holdings.workspace.grants.values_list("principal__name", flat=True)
    if names := sorted(set(holders)):
        yield _("These lose their grants on it: {names}.").format(names=some_of(names))
    if any(each.storage_backend == Substrate.SUPABASE_STORAGE for each in datasets):
        yield _("Carbon never touches supabase_storage, so its files there stay.")
    if not may_delete_from(Workspace):
        yield _(
            "The application's own rows for the tenant, its projects and its datasets stay, and "
            "so does its empty warehouse. The datasets are marked as deleted."
        )
