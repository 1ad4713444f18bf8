"""A column that an engine adds with an `initial-default` has it in every older row."""

import pytest

from governance.models import Dataset
from storage.errors import BadRequest
from storage.rows.codec import to_records
from storage.rows.shape import Shape
from tests.storage.rows.examples import list_of, struct_of
from tests.support.cleanup import commit, loaded
from tests.support.legacy import decide

UUID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
MAP = {"type": "map", "key-id": 91, "key": "string", "value-id": 92, "value": "date"}
# Each column's type, its default as the spec spells it, and as the door does.
ADDED = {
    "zone": ("string", "north", "north"),
    "flag": ("boolean", False, False),
    "big": ("long", -(2**63), -(2**63)),
    "ratio": ("float", 0.1, 0.1),
    "whole": ("double", 0, 0.0),
    "price": ("decimal(9,2)", "-14.20", "-14.20"),
    "day": ("date", "1965-03-04", "1965-03-04"),
    "clock": ("time", "22:31:08.123456", "22:31:08.123456"),
    "local": ("timestamp", "0001-01-01T00:00:00", "0001-01-01T00:00:00"),
    "instant": ("timestamptz", "2017-11-16T22:31:08+00:00", "2017-11-16T22:31:08+00:00"),
    "token": ("uuid", UUID, UUID),
    "blob": ("binary", "00FF", "AP8="),
    "pair": ("fixed[2]", "00ff", "AP8="),
    "tags": (list_of("uuid") | {"element-id": 90}, [UUID], [UUID]),
    "dates": (
        MAP | {"value-required": False},
        {"keys": ["a"], "values": ["2024-05-31"]},
        {"a": "2024-05-31"},
    ),
}
NEW = {name: read for name, (_, _, read) in ADDED.items()} | {"point": {"x": 0}, "unset": None}
ROWS = [
    {"id": 1, "home": {"gate": 7, "pier": "B"}, "legs": [{"miles": 3, "seats": 180}, None]} | NEW,
    {"id": 2, "home": None, "legs": None} | NEW,
]


def field(number, name, kind, default, required=False):
    defaults = {"initial-default": default, "write-default": default}
    return {"id": number, "name": name, "type": kind, "required": required, **defaults}


def point(number):
    return {"type": "struct", "fields": [field(number, "x", "int", 0)]}


@pytest.fixture
def table(estate):
    types = {"id": "long", "home": struct_of(gate="int"), "legs": list_of(struct_of(miles="int"))}
    shape = Shape.parse([{"name": name, "type": kind} for name, kind in types.items()])
    table = estate.create(shape=shape)
    estate.append(table, [{"id": 1, "home": {"gate": 7}, "legs": [{"miles": 3}, None]}, {"id": 2}])
    [schema] = loaded(table).metadata["schemas"]
    _, home, legs = schema["fields"]
    home["type"]["fields"].append(field(80, "pier", "string", "B", required=True))
    legs["type"]["element"]["fields"].append(field(81, "seats", "int", 180))
    for number, (name, (kind, default, _)) in enumerate(ADDED.items(), 20):
        schema["fields"].append(field(number, name, kind, default, required=name == "zone"))
    schema["fields"] += [field(82, "point", point(83), {}), field(84, "unset", point(85), None)]
    commit(
        estate,
        table,
        {"action": "upgrade-format-version", "format-version": 3},
        {"action": "add-schema", "schema": schema},
        {"action": "set-current-schema", "schema-id": -1},
    )
    return table


def test_the_door_reads_and_filters_initial_defaults(estate, table):
    def found(where):
        return to_records(estate.open(table).read(columns=["zone"], where=where).rows)

    assert estate.read(table) == ROWS
    assert found("zone = 'north' AND point.x = 0") == [{"zone": "north"}] * 2
    assert found("home.pier = 'B'") == [{"zone": "north"}]
    assert found("day IS NULL") == []


def test_sql_reads_and_copies_initial_defaults(estate, table):
    def ask(statement):
        response = estate.api().post("/sql", {"workspace": "east", "sql": statement})
        assert response.status_code < 300, response.json()
        return response.json()

    assert ask("SELECT id, zone FROM flights ORDER BY id")["rows"] == [[1, "north"], [2, "north"]]
    assert ask("SELECT count(*) FROM flights WHERE price < 0")["rows"] == [[2]]
    assert ask("SELECT home.pier FROM flights ORDER BY id")["rows"] == [["B"], [None]]
    ask("CREATE TABLE copied AS FROM flights ORDER BY id")
    assert estate.read(Dataset.objects.get(name="copied")) == ROWS


def test_a_demotion_keeps_initial_defaults(estate, table, queue):
    decide(estate, "demote", object=table.id)
    queue.drain()

    page = estate.open(table).read()
    assert (page.served_from, to_records(page.rows)) == ("postgres", ROWS)


@pytest.mark.parametrize("key", ["initial-default", "write-default"])
def test_a_declared_default_is_refused_and_not_passed_over(key):
    zone = {"name": "zone", "type": "string", key: "north"}
    for column in (zone, {"name": "home", "type": {"type": "struct", "fields": [zone]}}):
        with pytest.raises(BadRequest, match="'zone' cannot be given a default"):
            Shape.parse([column])
