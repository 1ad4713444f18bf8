"""Previews which reads of natives a change to ports or flags would expose or fix."""

from collections.abc import Iterable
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
    mended: list[Pair] = field(default_factory=list)
    latent: list[Pair] = field(default_factory=list)
    unfailing: list[Pair] = field(default_factory=list)
    mirrors_moved: int = 0

    @property
    def harmless(self) -> bool:
        return not (self.exposed or self.latent)

    @property
    def changes(self) -> list[Change]:
        return [
            *_lines("expose", self.exposed, before="iceberg", after="postgres"),
            *_lines("mend", self.mended, before="postgres", after="iceberg"),
        ]

    @property
    def harms(self) -> list[str]:
        exposed, latent, unfailing = len(self.exposed), len(self.latent), len(self.unfailing)
        harms = [
            ngettext(
                "{n} pair will be exposed: a native routed to PostgreSQL, and so refused.",
                "{n} pairs will be exposed: a native routed to PostgreSQL, and so refused.",
                exposed,
            ),
            ngettext(
                "{n} pair will be latent: refused whenever the sync log lacks the latest write.",
                "{n} pairs will be latent: refused whenever the sync log lacks the latest write.",
                latent,
            ),
            ngettext(
                "{n} pair will be read from Iceberg alone, so an outage of it is an error.",
                "{n} pairs will be read from Iceberg alone, so an outage of it is an error.",
                unfailing,
            ),
        ]
        return list(compress(harms, (exposed, latent, unfailing)))

    @property
    def figures(self) -> dict[str, int]:
        return {
            "exposed": len(self.exposed),
            "mended": len(self.mended),
            "mirror_routes_moved": self.mirrors_moved,
        }

    @property
    def evidence(self) -> dict[str, str]:
        """A pair that the approver was not shown must not be exposed on their word."""
        return {
            _("{dataset} via {port}").format(dataset=dataset.handle, port=port): _("to be exposed")
            for dataset, port in self.exposed
        }

    def preview(self, summary: str, *changes: Change, **more: Any) -> Preview:
        """Of a decision that makes these changes. `more` overrides any field."""
        fields: dict[str, Any] = {
            "changes": [*changes, *self.changes],
            "harms": self.harms,
            "figures": self.figures,
            "recommendation": "review" if self.exposed else "approve",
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
    """Against today's routes: with these ports at other shares, other flags, or one more port."""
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
        into.mended.append(pair)
    if new.latent and not (was_exposed or was_latent):
        into.latent.append(pair)
    if (was_exposed or was_latent) and not (new.exposed or new.latent):
        into.unfailing.append(pair)


def _lines(action: str, pairs: Iterable[Pair], **how: str) -> list[Change]:
    return [
        Change.to(dataset, action, note=_("via {port}").format(port=port), **how)
        for dataset, port in pairs
    ]
