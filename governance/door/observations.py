"""Records what a read through a port saw. All the judging is left to the worker."""

import logging
from contextvars import ContextVar

from django.db import DatabaseError, transaction

from governance.door.routing import Route
from governance.models import Dataset, Installation, Observation, Phase, Substrate

logger = logging.getLogger(__name__)

source: ContextVar[str] = ContextVar("source", default=Observation.Source.TRAFFIC)


def note(
    dataset: Dataset,
    port_name: str | None,
    route: Route,
    *,
    served_from: Substrate | None,
    seconds: float,
    error: Exception | None = None,
) -> None:
    """Never raises: a read that was served is not failed for want of its record."""
    if port_name is None:
        return
    declared_iceberg = dataset.storage_backend == Substrate.ICEBERG
    observation = Observation(
        port=port_name,
        dataset=dataset,
        source=source.get(),
        authority=route.authority,
        shadowed=route.shadowed,
        served_from=served_from or "",
        by_column=Substrate.ICEBERG if declared_iceberg else route.substrate,
    )
    if error:
        # Only its name: the message may quote a row.
        observation.outcome, observation.detail = Observation.Outcome.ERROR, type(error).__name__
    elif served_from:
        setattr(observation, f"{served_from}_seconds", seconds)
    try:
        with transaction.atomic():
            if route.shadowed or Installation.current_phase().reached(Phase.P2):
                observation.save()
    except DatabaseError:
        logger.exception("A read through %s went unrecorded.", port_name)
