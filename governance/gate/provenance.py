"""What a new object takes from its sources: its tier and its provenance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from uuid import UUID

from governance.models import Dataset, Provenance, Tier
from governance.refusals import Invalid

DERIVING_PRODUCERS = frozenset({"checkpoint", "split", "join", "transform"})


@dataclass(frozen=True)
class Source:
    id: UUID
    name: str
    tier: str | None
    upstream: tuple[UUID, ...] = ()

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        upstream = dataset.provenance.upstream if dataset.provenance else ()
        return cls(dataset.id, dataset.name, dataset.tier, upstream)


def tier_of_name(name: str) -> Tier | None:
    return next((tier for tier in Tier if name.lower().startswith(f"{tier}_")), None)


def tier_for(name: str, explicit: str | None, sources: Iterable[Source]) -> str | None:
    inherited = {source.tier or tier_of_name(source.name) for source in sources}
    lowest = next((tier for tier in Tier if tier in inherited), None)
    return explicit or lowest or tier_of_name(name)


def provenance_for(producer: str, sources: Sequence[Source]) -> Provenance:
    if producer in DERIVING_PRODUCERS and not sources:
        raise Invalid(f"The output of a {producer} must name its sources.", field="provenance")
    direct = tuple(dict.fromkeys(source.id for source in sources))
    above = (ancestor for source in sources for ancestor in source.upstream)
    return Provenance(producer, direct, tuple(dict.fromkeys((*direct, *above))))
