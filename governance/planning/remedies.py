"""The proposal that fixes each kind of finding."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from governance.decisions.kind import Kind, parse
from governance.models import Dataset, Decision, Finding, Port
from governance.refusals import Invalid

STEPS = (10, 50, 100)
POLICIES = {"undeclared-layout": "layout", "undeclared-retention": "retention"}
LISTED = {"tables", "findings"}


def steps_from(share: int) -> list[int]:
    """Returns a new canary's steps. Its share only grows, so none is below the port's own."""
    return [step for step in STEPS if step >= share]


@dataclass(frozen=True)
class Remedy:
    """A proposal that is not filed yet, and the findings that it would fix."""

    kind: str
    params: dict[str, Any]
    findings: list[Finding] = field(default_factory=list)

    @cached_property
    def proposal(self) -> Kind | None:
        """The parsed proposal, or None where somebody has to choose a param first."""
        with suppress(Invalid):
            return parse(self.kind, self.params)
        return None

    @cached_property
    def decision(self) -> Decision | None:
        """The same proposal, if it is filed and open."""
        if self.proposal is None:
            return None
        alike = Decision.objects.filter(state__in=Decision.OPEN, kind=self.kind)
        return alike.filter(params=self.proposal.model_dump(mode="json")).first()


def _on_dataset(kind: str, **params: str) -> Callable[[Finding], Remedy]:
    return lambda finding: Remedy(kind, {"object": finding.dataset_id, **params})


_declare = _on_dataset("declare-substrate", resolution="keep-catalog")


def _reroute(finding: Finding) -> Remedy:
    """Puts an exposed pair's port under the column. If it is already, the column is wrong."""
    pair = finding.evidence["index"]
    port = Port.objects.filter(name=pair["port"]).first()
    if port is None or pair["authority"] != "flags":
        return _declare(finding)
    return Remedy("port-authority", {"port": port.name, "steps": steps_from(port.column_share)})


def _recopy(finding: Finding) -> Remedy | None:
    """Only a mirror has its rows elsewhere too."""
    dataset = Dataset.objects.tables().with_seal().filter(findings=finding).first()
    return (
        Remedy("recopy-mirror", {"object": dataset.id}) if dataset and not dataset.native else None
    )


def _tenant(finding: Finding) -> str | None:
    return finding.workspace.slug if finding.workspace else None


def _repair(finding: Finding) -> Remedy:
    return Remedy("repair-registry", {"workspace": _tenant(finding)})


def _adopt(finding: Finding) -> Remedy:
    tenant = _tenant(finding)
    return Remedy("adopt-table", {"workspace": tenant, "tables": [finding.key]})


def _declare_policy(finding: Finding) -> Remedy:
    return Remedy("declare-policy", {"policies": POLICIES[finding.kind], "tables": [finding.key]})


def _purge(finding: Finding) -> Remedy:
    return Remedy("purge", {"findings": [str(finding.id)]})


# From a kind of finding to the proposal that fixes one.
REMEDIES: dict[str, Callable[[Finding], Remedy | None]] = {
    "substrate-divergence": _declare,
    "unsealed-write": _on_dataset("declare-substrate", resolution="merge-rows"),
    "stranded-rows": _declare,
    "exposed-pair": _reroute,
    "leftover-rows": _on_dataset("reclaim-rows"),
    "stuck-sync": _on_dataset("close-sync"),
    "missing-identity": _on_dataset("repair-identity"),
    "mirror-mismatch": _on_dataset("recopy-mirror"),
    "missing-table": _recopy,
    "prefix-drift": _repair,
    "ungranted-warehouse": _repair,
    "unregistered-warehouse": lambda each: Remedy("retire-warehouse", {"warehouse": each.subject}),
    "unlinked-table": _adopt,
    "misplaced-table": _adopt,
    "undeclared-layout": _declare_policy,
    "undeclared-retention": _declare_policy,
    "orphan-object": _purge,
    "unreferenced-file": _purge,
}


def gathered(findings: list[Finding]) -> list[Remedy]:
    """Returns the findings' remedies, with those that differ only in what they list merged."""
    remedies: dict[tuple[str, str], Remedy] = {}
    for finding in findings:
        if finding.kind not in REMEDIES or (own := REMEDIES[finding.kind](finding)) is None:
            continue
        fixed = {name: value for name, value in own.params.items() if name not in LISTED}
        shared = remedies.setdefault((own.kind, repr(fixed)), own)
        shared.findings.append(finding)
        for name in own.params.keys() & LISTED:
            shared.params[name] = sorted({*shared.params[name], *own.params[name]})
    return list(remedies.values())
