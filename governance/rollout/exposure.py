"""Previews which reads of natives a change to ports or flags would expose or fix."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from governance.census.planes import Planes
from governance.decisions.plan import Change, Preview
from governance.door.routing import Flags, PortFacts, Route, route
from governance.door.routing_facts import dataset_facts
from governance.models import Dataset
from storage.messages import _, ngettext

Pair = tuple[Dataset, str]


@dataclass(frozen=True)
class Rerouting:
    """Pairs of dataset and port, by what happens to them."""

    exposed: list[Pair] = field(default_factory=list)
    fixed: list[Pair] = field(default_factory=list)
    latent: list[Pair] = field(default_factory=list)
    iceberg_only: list[Pair] = field(default_factory=list)
    mirrors_moved: int = 0

    @property
    def harmless(self) -> bool:
        return not (self.exposed or self.latent)

    @property
    def changes(self) -> list[Change]:
        return [
            *(pair_change("expose", *p, before="iceberg", after="postgres") for p in self.exposed),
            *(pair_change("mend", *p, before="postgres", after="iceberg") for p in self.fixed),
        ]

    @property
    def harms(self) -> list[str]:
        harms = [
            ngettext(
                "{n} pair will be exposed: a native routed to PostgreSQL, and so refused.",
                "{n} pairs will be exposed: a native routed to PostgreSQL, and so refused.",
                len(self.exposed),
            ),
            ngettext(
                "{n} pair will be latent: refused whenever the sync log lacks the latest write.",
                "{n} pairs will be latent: refused whenever the sync log lacks the latest write.",
                len(self.latent),
            ),
            ngettext(
                "{n} pair will be read from Iceberg alone, so an outage of it is an error.",
                "{n} pairs will be read from Iceberg alone, so an outage of it is an error.",
                len(self.iceberg_only),
            ),
        ]
        return list(compress(harms, (self.exposed, self.latent, self.iceberg_only)))

    @property
    def evidence(self) -> dict[str, str]:
        """The exposed pairs, so that one which the approver was not shown makes it stale."""
        return {
            _("{dataset} via {port}").format(dataset=dataset.handle, port=port): _("to be exposed")
            for dataset, port in self.exposed
        }

    def preview(self, summary: str, *changes: Change, **more: Any) -> Preview:
        """The preview of a decision that makes these changes. `more` overrides any field."""
        exposed, fixed, moved = len(self.exposed), len(self.fixed), self.mirrors_moved
        fields: dict[str, Any] = {
            "changes": [*changes, *self.changes],
            "harms": self.harms,
            "figures": {"exposed": exposed, "mended": fixed, "mirror_routes_moved": moved},
            "recommendation": "review" if exposed else "approve",
            "evidence": self.evidence,
        }
        return Preview(summary=summary, **(fields | more))


def reroute(
    planes: Planes,
    *,
    shares: dict[str, int] | None = None,
    flags: Flags | None = None,
    added: PortFacts | None = None,
) -> Rerouting:
    """Compares today's routes with those under other shares, other flags, or one more port."""
    result, moved = Rerouting(), 0
    for dataset in planes.datasets:
        facts = dataset_facts(dataset)
        for port in [added] if added else planes.ports:
            after = replace(port, column_share=(shares or {}).get(port.name, port.column_share))
            new = route(facts, after, planes.flags if flags is None else flags)
            old = None if added else route(facts, port, planes.flags)
            if dataset.native:
                _sort((dataset, port.name), old, new, result)
            elif old:
                moved += old.substrate != new.substrate
    return replace(result, mirrors_moved=moved)


def _sort(pair: Pair, old: Route | None, new: Route, into: Rerouting) -> None:
    was_exposed, was_latent = (old.exposed, old.latent) if old else (False, False)
    if new.exposed and not was_exposed:
        into.exposed.append(pair)
    if was_exposed and not new.exposed:
        into.fixed.append(pair)
    if new.latent and not (was_exposed or was_latent):
        into.latent.append(pair)
    if (was_exposed or was_latent) and not (new.exposed or new.latent):
        into.iceberg_only.append(pair)


def pair_change(action: str, dataset: Dataset, port: str, **how: str) -> Change:
    return Change.to(dataset, action, note=_("via {port}").format(port=port), **how)
