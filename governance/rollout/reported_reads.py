"""Records the reads that the application made by itself, as observations of its ports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID

from django.db import transaction

from governance import locks
from governance.access.privileges import visible_datasets
from governance.door.routing import Authority, PortFacts, authority_of
from governance.door.routing_facts import port_facts
from governance.models import Clock, Installation, Observation, Phase, Port, Principal, Substrate
from governance.refusals import Forbidden
from governance.rollout.canaries import FRESH_FOR
from storage.messages import _

MAX_BATCH = 1000


@dataclass(frozen=True)
class Read:
    id: UUID
    port: str
    dataset: UUID
    # An age and not a time, so that the application's clock does not choose the canary's step.
    age_ms: int
    authority: str
    routed_to: str
    served_from: str | None
    shadowed: bool = False
    postgres_ms: float | None = None
    iceberg_ms: float | None = None
    sides_agreed: bool | None = None
    error: str | None = None


@dataclass(frozen=True)
class RefusedRead:
    id: UUID
    code: str
    detail: str


@dataclass
class Receipt:
    recorded: int = 0
    repeated: int = 0
    early: int = 0
    refused: list[RefusedRead] = field(default_factory=list)


@transaction.atomic
def report_reads(reads: Sequence[Read], *, actor: Principal) -> Receipt:
    """Records each read under its reporter. One that cannot be evidence is refused alone."""
    # A canary spans tenants, so no grant is enough. Nor may a person vouch for their own proposal.
    if not (actor.is_operator and actor.kind == Principal.Kind.SERVICE):
        raise Forbidden(
            "Observations decide canaries, so only a service with the operator role may report "
            "them. An owner can give the application's service that role."
        )
    locks.transaction_lock(locks.Lock.INTAKE, actor.id)
    kept = Observation.objects.filter(reporter=actor, reported_id__in=[read.id for read in reads])
    known = set(kept.values_list("reported_id", flat=True))
    ports = {port.name: port_facts(port) for port in Port.objects.all()}
    tables = visible_datasets(actor).tables().filter(id__in={read.dataset for read in reads})
    declared = dict(tables.values_list("id", "storage_backend"))
    natives = set(tables.with_seal().natives().values_list("id", flat=True))
    recording = Installation.current_phase().reached(Phase.P2)
    receipt, observations = Receipt(), []
    for read in reads:
        if read.id in known:
            receipt.repeated += 1
        elif objection := _objection(read, ports.get(read.port), declared.get(read.dataset)):
            receipt.refused.append(RefusedRead(read.id, *objection))
        elif recording or read.shadowed:
            known.add(read.id)
            native = read.dataset in natives
            observations.append(_observation(read, declared[read.dataset], actor, native=native))
        else:
            receipt.early += 1
    receipt.recorded = len(Observation.objects.bulk_create(observations))
    return receipt


def _objection(read: Read, port: PortFacts | None, declared: str | None) -> tuple[str, str] | None:
    if port is None:
        return "unknown-port", f"There is no port {read.port!r}."
    if declared is None:
        return "unknown-dataset", f"There is no table {read.dataset}."
    if read.age_ms > FRESH_FOR / timedelta(milliseconds=1):
        return "too-old", "The read is too old to count towards any verdict."
    if read.authority == Authority.COLUMN:
        if authority_of(port, read.dataset) != Authority.COLUMN:
            return "misrouted", f"{port.name} routes {read.dataset} by flags, not by the column."
        if declared == Substrate.ICEBERG and read.routed_to != Substrate.ICEBERG:
            return "misrouted", f"The column routes {read.dataset} to Iceberg, not to PostgreSQL."
    return None


def _observation(read: Read, declared: str, reporter: Principal, *, native: bool) -> Observation:
    fault = read.error
    refused_as_exposed = native and read.routed_to == Substrate.POSTGRES and not read.served_from
    if not (fault or refused_as_exposed) and read.served_from != read.routed_to:
        fault = _("It was routed to {side}, which did not serve it.").format(side=read.routed_to)
    return Observation(
        at=Clock() - timedelta(milliseconds=read.age_ms),
        port=read.port,
        dataset_id=read.dataset,
        source=Observation.Source.APPLICATION,
        authority=read.authority,
        shadowed=read.shadowed,
        served_from=read.served_from or "",
        by_column=Substrate.ICEBERG if declared == Substrate.ICEBERG else read.routed_to,
        postgres_seconds=read.postgres_ms and read.postgres_ms / 1000,
        iceberg_seconds=read.iceberg_ms and read.iceberg_ms / 1000,
        outcome=Observation.Outcome.ERROR if fault else Observation.Outcome.UNJUDGED,
        detail=fault or "",
        reporter=reporter,
        reported_id=read.id,
        sides_agreed=read.sides_agreed,
    )
