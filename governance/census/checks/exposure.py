"""Natives that a port routes to PostgreSQL, or would on an outage."""

from collections.abc import Iterator

from governance.census.check import CheckResult, Subject, check
from governance.census.planes import Planes
from governance.door.routing import PortFacts, Route, route
from governance.door.routing_facts import dataset_facts
from governance.models import Dataset, Severity


def native_routes(planes: Planes) -> Iterator[tuple[Dataset, PortFacts, Route]]:
    for dataset in planes.natives:
        facts = dataset_facts(dataset)
        for port in planes.ports:
            yield dataset, port, route(facts, port, planes.flags)


@check(
    "exposed-pair",
    Severity.HIGH,
    meaning="A port routes a native to PostgreSQL, which lacks its rows, so its reads are refused.",
    remedy="Reach phase P3 and put the port under the column's authority.",
)
def exposed_pair(planes: Planes) -> Iterator[CheckResult]:
    for dataset, port, way in native_routes(planes):
        if way.exposed:
            yield CheckResult(
                Subject(
                    f"{dataset.id}/{port.name}",
                    f"{dataset.name} via {port.name}",
                    dataset.workspace_id,
                    dataset.id,
                ),
                f"{port.name} routes it to PostgreSQL. {way.steps[-1].says}",
                index={
                    "port": port.name,
                    "authority": way.authority,
                    "failed_test": way.steps[-1].test,
                    "served_from": way.substrate,
                    "has_postgres_rows": dataset.id in planes.with_postgres_rows,
                },
            )
