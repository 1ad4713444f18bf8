"""The estate as data: every tenant, dataset and table, the same on each run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from hashlib import sha256
from random import Random
from uuid import UUID

from carbon.demo import topics
from carbon.demo.topics import OPERATIONS, Topic
from governance.gate.layout import MIB, Layout, Retention
from storage.catalog import Json
from storage.catalog.metadata.properties import CODEC
from storage.rows.shape import Shape

DATA_OWNER = "aerodata"
DRIFTED = (DATA_OWNER, "borealis", "cobalt", "dunmore")
TENANTS = (*DRIFTED, "eastlake", "fjord", "granite", "halcyon")

REGIONS = ("alpine", "atlantic", "balkan", "baltic", "iberia", "islands", "nordic")
UPLOADS = (
    *("aerodrome_charts", "airspace_closures", "catering_orders", "deicing_log", "fare_classes"),
    *("hangar_leases", "noise_readings", "notam_export", "seat_maps", "tow_log", "tyre_stock"),
)

UNLINKED_TABLES = 62
MISPLACED_TABLES = {"borealis": 11, DATA_OWNER: 3}
DROPPED_TABLES = 6
WITH_LAYOUT, WITH_RETENTION, GZIPPED = 83, 33, 24


def stable_id(*name: object) -> UUID:
    return UUID(bytes=sha256("/".join(map(str, name)).encode()).digest()[:16], version=4)


class Sink(Enum):
    """Where a write's rows went."""

    POSTGRES = auto()
    MIRRORED = auto()
    STUCK = auto()  # To PostgreSQL, and the copy to Iceberg never ended.
    NATIVE = auto()
    ELSEWHERE = auto()


@dataclass(frozen=True)
class DemoWrite:
    sink: Sink
    rows: list[Json]


@dataclass(frozen=True)
class DemoDataset:
    name: str
    shape: Shape
    writes: list[DemoWrite]
    satellite: bool = True
    configuration: Json = field(default_factory=dict)

    @property
    def id(self) -> UUID:
        return stable_id("dataset", self.name)

    @property
    def table_name(self) -> str:
        return f"ds_{self.id.hex}"

    @property
    def rows(self) -> list[Json]:
        """The rows of the side that is authoritative."""
        writes = self.writes[-1:] if self.lives_in(Sink.NATIVE) else self.writes
        return [row for write in writes for row in write.rows]

    def lives_in(self, *places: Sink) -> bool:
        return self.writes[-1].sink in places


@dataclass(frozen=True)
class DemoTable:
    name: str
    shape: Shape
    snapshots: list[list[Json]]
    properties: dict[str, str] = field(default_factory=dict)
    misplaced_under: str | None = None  # A tenant, whose old test warehouse holds it.
    dropped: bool = False


def datasets() -> list[DemoDataset]:
    """Lists the demo's datasets, oldest first."""
    mirrors = {mirror.name: mirror for mirror in _regional_mirrors()}
    return [*_special_cases(), *_uploads(), *mirrors.values(), *_archives(), *_derived(mirrors)]


def tables(of: list[DemoDataset]) -> list[DemoTable]:
    live = [
        DemoTable(dataset.table_name, dataset.shape, snapshots)
        for dataset in of
        if (snapshots := [w.rows for w in dataset.writes if w.sink in (Sink.MIRRORED, Sink.NATIVE)])
    ]
    live += _forgotten("unlinked", UNLINKED_TABLES)
    for tenant, count in MISPLACED_TABLES.items():
        live += [replace(table, misplaced_under=tenant) for table in _forgotten(tenant, count)]

    random = Random("properties")
    for properties, count in (
        (Layout(128 * MIB, 64 * MIB).properties, WITH_LAYOUT),
        (Retention(snapshot_days=30).properties, WITH_RETENTION),
        ({CODEC: "gzip"}, GZIPPED),
    ):
        for table in random.sample(live, count):
            table.properties.update(properties)
    return live + [replace(table, dropped=True) for table in _forgotten("dropped", DROPPED_TABLES)]


def _special_cases() -> Iterator[DemoDataset]:
    jets = topics.JETS.rows("fighter_jets", 42)
    outdated = [{**jet, "flight_hours": jet["flight_hours"] - 120} for jet in jets[14:18]]
    left_behind = DemoWrite(Sink.POSTGRES, jets[:14] + outdated + jets[40:])
    writes = [left_behind, DemoWrite(Sink.NATIVE, jets[:40])]
    yield DemoDataset("fighter_jets", topics.JETS.shape, writes)

    fleet = topics.FLEET.rows("fleet_register", 36)
    copies = [DemoWrite(Sink.POSTGRES, fleet), DemoWrite(Sink.NATIVE, fleet)]
    yield DemoDataset("fleet_register", topics.FLEET.shape, copies)

    inspections = topics.INSPECTIONS.rows("runway_inspections", 75)
    writes = [DemoWrite(Sink.MIRRORED, inspections[:60]), DemoWrite(Sink.STUCK, inspections[60:])]
    yield DemoDataset("runway_inspections", topics.INSPECTIONS.shape, writes)

    plots = _filled("radar_plots", topics.RADAR, Sink.MIRRORED, 150)
    yield replace(plots, shape=replace(plots.shape, identity=()))

    yield _filled("waypoints", topics.WAYPOINTS, Sink.MIRRORED, 120, writes=3)


def _uploads() -> Iterator[DemoDataset]:
    shape = Shape(())  # Their columns are not known either.
    for name in UPLOADS:
        configuration = {"upload": {"path": f"uploads/{name}.csv"}}
        yield DemoDataset(name, shape, [DemoWrite(Sink.ELSEWHERE, [])], configuration=configuration)


def _regional_mirrors() -> Iterator[DemoDataset]:
    for region in REGIONS:
        for stem, topic in OPERATIONS.items():
            name = f"{stem}_{region}"
            count, writes = Random(name).randint(24, 140), 4 if stem == "flights" else 1
            mirror = _filled(name, topic, Sink.MIRRORED, count, writes=writes)
            yield replace(mirror, satellite=region != "islands")


def _archives() -> Iterator[DemoDataset]:
    for number, (stem, topic) in enumerate(list(OPERATIONS.items())[:9]):
        count = 2500 if stem == "flights" else 300
        archive = _filled(f"{stem}_archive", topic, Sink.NATIVE, count)
        yield replace(archive, satellite=number < 5)


def _derived(mirrors: dict[str, DemoDataset]) -> Iterator[DemoDataset]:
    """Yields derived datasets. Only a name or a satellite's settings shows their lineage."""
    for number, topic in enumerate(OPERATIONS):
        yield _sampled(f"gold_{topic}", mirrors[f"{topic}_nordic"], every=2)
        yield _sampled(f"{topic}_iberia_sample", mirrors[f"{topic}_iberia"], every=4)
        if number < 8:
            source = mirrors[f"{topic}_alpine"]
            copy = DemoWrite(Sink.NATIVE if number % 2 else Sink.MIRRORED, source.rows)
            name = f"{source.name}_checkpoint"
            yield DemoDataset(name, source.shape, [copy], satellite=False)


def _sampled(name: str, source: DemoDataset, *, every: int) -> DemoDataset:
    pipeline = {"input": str(source.id), "steps": [{"sample": {"every": every}}]}
    writes = [DemoWrite(Sink.MIRRORED, source.rows[::every])]
    return DemoDataset(name, source.shape, writes, configuration={"pipeline": pipeline})


def _filled(name: str, topic: Topic, sink: Sink, count: int, *, writes: int = 1) -> DemoDataset:
    rows = topic.rows(name, count)
    parts = [rows[count * n // writes : count * (n + 1) // writes] for n in range(writes)]
    return DemoDataset(name, topic.shape, [DemoWrite(sink, part) for part in parts])


def _forgotten(group: str, count: int) -> Iterator[DemoTable]:
    """Yields tables whose datasets are gone, or that never had one."""
    for number in range(count):
        name = f"ds_{stable_id(group, number).hex}"
        topic = Random(name).choice(list(OPERATIONS.values()))
        yield DemoTable(name, topic.shape, [topic.rows(name, 20)])
