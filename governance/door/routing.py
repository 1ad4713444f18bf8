"""Decides whether PostgreSQL or Iceberg serves a read, and says why. It makes no query."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from uuid import UUID

from governance.models import ReadMode, Substrate
from governance.models.datasets import is_native
from storage.messages import _

# Modes by (dataset, port), where None stands for all of them.
Flags = Mapping[tuple[UUID | None, str | None], str]


class Authority(StrEnum):
    FLAGS = "flags"
    COLUMN = "column"


@dataclass(frozen=True)
class DatasetFacts:
    id: UUID
    declared: str
    sealed: bool
    caught_up: bool
    has_identity: bool | None  # None: no sync has ever succeeded.

    @property
    def native(self) -> bool:
        return is_native(self.declared, sealed=self.sealed)

    def promoted(self) -> "DatasetFacts":
        return DatasetFacts(self.id, Substrate.ICEBERG, True, caught_up=True, has_identity=True)


@dataclass(frozen=True)
class PortFacts:
    name: str
    strict: bool
    column_share: int


@dataclass(frozen=True)
class RouteStep:
    test: str
    passed: bool
    says: str


@dataclass(frozen=True)
class Route:
    substrate: Substrate
    authority: Authority
    steps: tuple[RouteStep, ...]
    native: bool
    # PostgreSQL is served if Iceberg fails. Never for a native.
    falls_back: bool = False
    # PostgreSQL is served, and compared with Iceberg.
    shadowed: bool = False
    # A native that flags would send to PostgreSQL in an outage. The read then fails.
    latent: bool = False

    @property
    def exposed(self) -> bool:
        """A native is routed to PostgreSQL, which lacks its rows. The read is refused."""
        return self.native and self.substrate == Substrate.POSTGRES


BY_COLUMN = Route(
    Substrate.ICEBERG,
    Authority.COLUMN,
    (RouteStep("column", True, _("The dataset is declared iceberg, and has no other side.")),),
    native=True,
)


def percentile(port: str, dataset_id: UUID) -> int:
    """Gives a dataset a fixed place, 0 to 99, for a port, so that a growing share loses nobody."""
    digest = hashlib.sha256(f"{port}:{dataset_id}".encode()).digest()
    return int.from_bytes(digest[:4]) % 100


def authority_of(port: PortFacts, dataset_id: UUID) -> Authority:
    member = percentile(port.name, dataset_id) < port.column_share
    return Authority.COLUMN if member else Authority.FLAGS


def mode_of(flags: Flags, dataset_id: UUID | None, port: str | None) -> tuple[str, str]:
    """Returns the most specific flag's mode, and where it was set."""
    for key, where in (
        ((dataset_id, port), _("for this dataset and port")),
        ((dataset_id, None), _("for this dataset")),
        ((None, port), _("for this port")),
        ((None, None), _("for everything")),
    ):
        if key in flags:
            return flags[key], where
    return ReadMode.OFF, _("by default")


def route(dataset: DatasetFacts, port: PortFacts, flags: Flags) -> Route:
    authority = authority_of(port, dataset.id)
    steps, native = list[RouteStep](), dataset.native
    if authority == Authority.COLUMN:
        if dataset.declared == Substrate.ICEBERG:
            return BY_COLUMN
        says = _("The dataset is declared postgres, so flags apply.")
        steps.append(RouteStep("column", True, says))
    mode, scope = mode_of(flags, dataset.id, port.name)
    says = _("The mode is {mode}, {scope}.").format(mode=mode, scope=scope)
    for step in (
        RouteStep("mode", mode == ReadMode.ICEBERG, says),
        RouteStep(_("caught up"), *_caught_up(dataset, port)),
        RouteStep(_("has identity"), *_has_identity(dataset)),
    ):
        steps.append(step)
        if not step.passed:
            shadowed = mode == ReadMode.SHADOW
            return Route(Substrate.POSTGRES, authority, (*steps,), native, shadowed=shadowed)
    return Route(
        Substrate.ICEBERG, authority, (*steps,), native, falls_back=not native, latent=native
    )


def route_without_port(declared: str, *, sealed: bool) -> Route:
    if declared == Substrate.ICEBERG:
        return BY_COLUMN
    substrate = Substrate.POSTGRES
    says = _("The dataset is not sealed, so its rows live in PostgreSQL.")
    if sealed:
        substrate = Substrate.ICEBERG
        says = _("The dataset is sealed, so its rows are in Iceberg alone.")
    column = RouteStep("column", not sealed, _("The dataset is declared postgres."))
    return Route(substrate, Authority.COLUMN, (column, RouteStep("seal", True, says)), sealed)


def _caught_up(dataset: DatasetFacts, port: PortFacts) -> tuple[bool, str]:
    if dataset.caught_up:
        return True, _("The latest transaction has a succeeded sync.")
    if not port.strict and dataset.has_identity is not None:
        return True, _("The copy lags, which this port accepts.")
    return False, _("The latest transaction has no succeeded sync.")


def _has_identity(dataset: DatasetFacts) -> tuple[bool, str]:
    if dataset.has_identity:
        return True, _("The sync log says that row identity was kept.")
    return False, _("The sync log does not say that row identity was kept.")
