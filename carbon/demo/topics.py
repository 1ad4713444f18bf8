"""What the demo's tables are about: their columns, and rows to fill them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from random import Random
from string import ascii_uppercase
from typing import Any
from uuid import UUID

from storage.catalog import Json
from storage.rows.shape import Column, Shape
from storage.rows.types import IcebergType

SEASON = datetime(2025, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Values:
    type: IcebergType
    draw: Callable[[Random, int], Any]  # The integer is the row's number, from 1.

    def or_null(self) -> "Values":
        return replace(self, draw=lambda r, n: self.draw(r, n) if r.random() > 0.2 else None)


class Topic:
    """A table's columns, of which the first identifies a row."""

    def __init__(self, **columns: Values) -> None:
        self.columns = columns
        declared = [Column(name, values.type).to_json() for name, values in columns.items()]
        self.shape = Shape.parse(declared, list(columns)[:1])

    def rows(self, seed: str, count: int) -> list[Json]:
        random = Random(seed)
        return [
            {name: values.draw(random, number) for name, values in self.columns.items()}
            for number in range(1, count + 1)
        ]


def one_of(*choices: str) -> Values:
    return Values("string", lambda r, _: r.choice(choices))


def code(prefix: str) -> Values:
    return Values("string", lambda _, n: f"{prefix}-{n:05}")


def whole(low: int, high: int) -> Values:
    return Values("int", lambda r, _: r.randint(low, high))


def real(low: float, high: float, places: int = 1) -> Values:
    return Values("double", lambda r, _: round(r.uniform(low, high), places) or 0.0)


def money(most: int) -> Values:
    return Values("decimal(12,2)", lambda r, _: f"{r.uniform(most / 20, most):.2f}")


def some_of(*choices: str) -> Values:
    strings = {"type": "list", "element": "string", "element-required": True}
    return Values(strings, lambda r, _: r.sample(choices, r.randint(0, 2)))


def record(**members: Values) -> Values:
    fields = [{"name": name, "type": values.type} for name, values in members.items()]
    return Values(
        {"type": "struct", "fields": fields},
        lambda r, n: {name: values.draw(r, n) for name, values in members.items()},
    )


def _moment(random: Random, number: int) -> datetime:
    return SEASON + timedelta(hours=3 * number, minutes=random.randrange(180))


SERIAL = Values("long", lambda _, n: n)
GUID = Values("uuid", lambda r, _: str(UUID(int=r.getrandbits(128), version=4)))
MOSTLY = Values("boolean", lambda r, _: r.random() < 0.85)
RARELY = Values("boolean", lambda r, _: r.random() < 0.06)
INSTANT = Values("timestamptz", lambda r, n: _moment(r, n).isoformat())
DAY = Values("date", lambda r, n: _moment(r, n).date().isoformat())
CLOCK = Values("time", lambda r, _: f"{r.randint(5, 22):02}:{r.randrange(0, 60, 5):02}:00")
TAIL = Values("string", lambda r, _: "LN-" + "".join(r.choices(ascii_uppercase, k=3)))
FLIGHT = Values("string", lambda r, _: f"AD{r.randint(100, 2999)}")
HUB = one_of("AMS", "CDG", "CPH", "FRA", "LHR", "MAD")
OUTSTATION = one_of("ARN", "ATH", "BGO", "DUB", "GVA", "KEF", "LIS", "RIX", "TOS", "ZAG")
MODEL = one_of("A220-300", "A320neo", "A350-900", "ATR 72-600", "B737-800", "B787-9", "E195-E2")
RUNWAY = one_of("04L", "09R", "18C", "22R", "27L", "36C")
POSITION = record(latitude=real(36, 70, 4), longitude=real(-22, 30, 4))

# The airline keeps each of these once for every region.
OPERATIONS = {
    "flights": Topic(
        id=SERIAL,
        flight=FLIGHT,
        origin=HUB,
        destination=OUTSTATION,
        departed_at=INSTANT,
        delay_minutes=whole(-10, 95).or_null(),
        diverted=RARELY,
    ),
    "fuel_uplifts": Topic(
        ticket=code("FU"), tail=TAIL, airport=HUB, litres=real(900, 24_000), cost=money(19_000)
    ),
    "work_orders": Topic(
        order_no=code("WO"),
        tail=TAIL,
        opened_on=DAY,
        ata_chapter=whole(21, 80),
        parts=some_of("brake unit", "fuel pump", "igniter", "pitot probe", "tyre"),
        closed=MOSTLY,
    ),
    "weather_reports": Topic(
        id=SERIAL,
        station=OUTSTATION,
        observed_at=INSTANT,
        temperature_c=real(-12, 31),
        wind=record(degrees=whole(0, 359), knots=whole(0, 45)),
        sky=one_of("CAVOK", "FEW", "SCT", "BKN", "OVC"),
    ),
    "cargo_shipments": Topic(
        waybill=code("AWB"),
        origin=HUB,
        destination=OUTSTATION,
        weight_kg=real(2, 3200),
        handling=some_of("AVI", "DGR", "PER", "VAL"),
        charge=money(8000),
    ),
    "engine_readings": Topic(
        id=GUID,
        tail=TAIL,
        taken_at=INSTANT,
        n1_percent=real(78, 99),
        exhaust_c=whole(560, 910),
        vibration=real(0.1, 2.5, 2).or_null(),
    ),
    "gate_slots": Topic(
        id=SERIAL, flight=FLIGHT, day=DAY, opens=CLOCK, stand=whole(1, 64), jet_bridge=MOSTLY
    ),
    "baggage_scans": Topic(
        tag=code("BAG"),
        flight=FLIGHT,
        scanned_at=INSTANT,
        point=one_of("check-in", "sorter", "hold", "transfer", "reclaim"),
        weight_kg=real(4, 32),
    ),
    "bird_strikes": Topic(
        report=code("BS"),
        day=DAY,
        runway=RUNWAY,
        species=one_of("gull", "kestrel", "lapwing", "starling", "swift").or_null(),
        height_ft=whole(0, 2500),
        damage=RARELY,
    ),
    "landing_fees": Topic(
        invoice=code("LF"), airport=OUTSTATION, model=MODEL, day=DAY, fee=money(4200), paid=MOSTLY
    ),
}

FLEET = Topic(id=SERIAL, tail=TAIL, model=MODEL, cycles=whole(300, 38_000), leased=MOSTLY, base=HUB)
WAYPOINTS = Topic(
    fix=code("WP"), position=POSITION, minimum_level=whole(50, 240), compulsory=MOSTLY
)
INSPECTIONS = Topic(
    id=SERIAL,
    runway=RUNWAY,
    inspected_at=INSTANT,
    friction=real(0.25, 0.8, 2),
    surface=one_of("dry", "damp", "wet", "slush", "ice"),
)
RADAR = Topic(seen_at=INSTANT, flight=FLIGHT, position=POSITION, level=whole(30, 410))
JETS = Topic(
    id=SERIAL,
    model=one_of("F-16C", "F-35A", "F/A-18E", "Gripen E", "Mirage 2000", "Rafale C", "Typhoon"),
    squadron=whole(301, 340),
    flight_hours=whole(200, 5200),
    inspected_on=DAY,
    airworthy=MOSTLY,
)
