"""From findings to the proposals that mend them: for one, and for all of a kind together."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from django.utils.translation import gettext as _

from governance.console.next_steps import Offer, authority_url
from governance.console.pages.proposals import propose_url
from governance.models import Finding, Installation, Phase, Port
from storage.catalog import open_catalog_as_admin
from storage.errors import StorageError

MOST_OFFERED = 12
POLICIES = {"undeclared-layout": "layout", "undeclared-retention": "retention"}


def _declare(finding: Finding) -> str:
    return propose_url("declare-substrate", object=finding.dataset_id, resolution="keep-catalog")


def _on_dataset(kind: str) -> Callable[[Finding], str]:
    return lambda finding: propose_url(kind, object=finding.dataset_id)


def _reroute(finding: Finding) -> str:
    """A pair that is exposed under the column has a wrong column."""
    pair = finding.evidence["index"]
    port = Port.objects.filter(name=pair["port"]).first()
    return authority_url(port) if port and pair["authority"] == "flags" else _declare(finding)


def _repair(finding: Finding) -> str:
    return propose_url("repair-registry", workspace=finding.workspace)


def _adopt(finding: Finding) -> str:
    return propose_url("adopt-table", workspace=finding.workspace, tables=[finding.key])


def _declare_policy(finding: Finding) -> str:
    return propose_url("declare-policy", policies=POLICIES[finding.kind], tables=[finding.key])


def _purge(finding: Finding) -> str:
    return propose_url("purge", findings=[str(finding.id)])


# From a kind of finding to the address of the proposal that mends one.
REMEDIES: dict[str, Callable[[Finding], str]] = {
    "substrate-divergence": _declare,
    "stranded-rows": _declare,
    "exposed-pair": _reroute,
    "leftover-rows": _on_dataset("reclaim-rows"),
    "stuck-sync": _on_dataset("close-sync"),
    "missing-identity": _on_dataset("repair-identity"),
    "mirror-mismatch": _on_dataset("recopy-mirror"),
    "prefix-drift": _repair,
    "ungranted-warehouse": _repair,
    "unregistered-warehouse": lambda one: propose_url("retire-warehouse", warehouse=one.subject),
    "unlinked-table": _adopt,
    "misplaced-table": _adopt,
    "undeclared-layout": _declare_policy,
    "undeclared-retention": _declare_policy,
    "orphan-object": _purge,
    "unreferenced-file": _purge,
}


def offers_for(kind: str, findings: list[Finding]) -> list[Offer]:
    """The fewest proposals that mend all of these, which are every open one of their kind."""
    if not findings or kind not in REMEDIES:
        return []
    return list(_together(kind, findings))[:MOST_OFFERED]


def _together(kind: str, findings: list[Finding]) -> Iterator[Offer]:
    every = _("Mend all %(count)d") % {"count": len(findings)}
    match kind:
        case "undeclared-layout" | "undeclared-retention":
            yield Offer(every, propose_url("declare-policy", policies=POLICIES[kind]))
        case "orphan-object" | "unreferenced-file":
            yield Offer(every, propose_url("purge"))
        case "substrate-divergence" if Installation.current_phase() == Phase.P0:
            yield Offer(_("Preview P1"), propose_url("set-phase", phase=Phase.P1.value))
        case "unlinked-table" | "misplaced-table":
            yield from _adoptions(findings)
        case "exposed-pair":
            for port, pairs in _grouped(findings, "index", "port"):
                yield Offer(_some(pairs, _("via %s") % port), _reroute(pairs[0]))
        case _:
            for finding in findings[:MOST_OFFERED]:
                yield Offer(_("Mend %s") % finding.subject, REMEDIES[kind](finding))


def _adoptions(findings: list[Finding]) -> Iterator[Offer]:
    names = {}
    with suppress(StorageError):  # The id does as well, and the list must open in an outage.
        names = {str(each.id): each.name for each in open_catalog_as_admin().warehouses()}
    for warehouse_id, tables in _grouped(findings, "catalog", "warehouse_id"):
        warehouse = names.get(warehouse_id, warehouse_id)
        for tenant in dict.fromkeys(table.workspace for table in tables):
            own = [table for table in tables if table.workspace == tenant]
            whose = _("of %s") % tenant if tenant else _("in %s") % warehouse
            url = propose_url("adopt-table", workspace=tenant, warehouse=warehouse)
            yield Offer(_some(own, whose), url)


def _grouped(findings: list[Finding], plane: str, fact: str) -> Iterable[tuple[str, list[Finding]]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.evidence[plane][fact], []).append(finding)
    return groups.items()


def _some(findings: list[Finding], which: str) -> str:
    return _("Mend the %(count)d %(which)s") % {"count": len(findings), "which": which}
