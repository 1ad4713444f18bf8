import pytest

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.models import Dataset, Port, Privilege, ReadFlag
from storage.rows.shape import Shape
from tests.support.estate import everything, refusal, sql
from tests.support.legacy import unsealed_write


def test_a_query_joins_both_substrates_and_says_how_each_was_served(tables, ask, rows):
    answer = ask("SELECT f.id, o.tail FROM flights f JOIN old o USING (id) ORDER BY 1;").json()

    assert answer["columns"] == [{"name": "id", "type": "long"}, {"name": "tail", "type": "string"}]
    assert answer["rows"] == [[1, "N1"], [2, "N2"], [3, None]]
    assert (answer["engine"], answer["truncated"], answer["warnings"]) == ("duckdb", False, [])
    served = {table["name"]: table["served_from"] for table in answer["tables"]}
    assert served == {"flights": "iceberg", "old": "postgres"}

    cut = ask("FROM flights ORDER BY id", limit=2).json()
    assert (len(cut["rows"]), cut["truncated"]) == (2, True)
    assert not ask("FROM flights", limit=3).json()["truncated"]


@pytest.mark.slow
@pytest.mark.parametrize("table", ["flights", "old"])
def test_names_and_pushdown_never_change_the_answer(tables, rows, table):
    for query, expected in {
        "SELECT main.default.{t}.id FROM main.default.{t} WHERE id = 1": [[1]],
        "-- é\n SELECT 'é🙂', {t}.id FROM \"default\".{T} WHERE id > 2.5": [["é🙂", 3]],
        "SELECT a.id, b.id FROM {t} a, {t} b WHERE a.id = 1 AND b.id = 3": [[1, 3]],
        "SELECT count(*) FROM {t} WHERE id < (SELECT max(id) FROM {t})": [[2]],
        "SELECT count(*), sum(id) FROM {t} WHERE id NOT IN (1) AND id NOT BETWEEN 3 AND 9": [
            [1, 2]
        ],
        "WITH {t} AS (SELECT id + 1 AS id FROM {t}) SELECT min(id) FROM {t} WHERE id > 1": [[2]],
        "SELECT t FROM {t} t WHERE id = 1": [[{"id": 1, "tail": "N1"}]],
        "SELECT #2 FROM {t} WHERE id = 2": [["N2"]],
        "SELECT id FROM {t} t(tail, id) WHERE tail = 1": [["N1"]],
        "SELECT count(*) FROM {t} NATURAL JOIN {t} b": [[2]],
        "SELECT b.id FROM (SELECT 2 AS n) a ASOF JOIN {t} b ON n >= b.id WHERE b.id = 1": [],
        "PIVOT (FROM {t} WHERE id < 3) ON tail USING sum(id)": [[1, 2]],
        "SELECT column_name FROM (DESCRIBE {t})": [["id"], ["tail"]],
        "SELECT id FROM {t} WHERE id = 99": [],
    }.items():
        assert rows(query.format(t=table, T=table.upper())) == expected, query


def test_every_type_comes_back_as_the_door_spells_it(estate, ask, rows):
    values = {
        "boolean": True,
        "float": 0.1,
        "double": "NaN",
        "decimal(9,2)": "12.50",
        "date": "2024-05-31",
        "time": "17:30:00",
        "timestamp": "2024-05-31T17:30:00",
        "timestamptz": "2024-05-31T17:30:00+00:00",
        "uuid": "f79c3e09-677c-4bbd-a479-3f349cb785e7",
        "binary": "AP8=",
    }
    columns = [{"name": kind, "type": kind} for kind in values]
    columns += [
        {"name": 'a "list"', "type": {"type": "list", "element": "int"}},
        {"name": "map", "type": {"type": "map", "key": "string", "value": "long"}},
    ]
    record = values | {'a "list"': [1, None], "map": {"a": 1}}
    for substrate in ("iceberg", "postgres"):
        made = estate.create(substrate, shape=Shape.parse(columns), storage_backend=substrate)
        assert rows(f"FROM {substrate}") == []
        estate.append(made, [record])
        answer = ask(f"FROM {substrate}").json()
        assert answer["rows"] == [list(record.values())]
        assert [column["type"] for column in answer["columns"]][:10] == list(values)

    odd = "SELECT 1 AS a, 2 AS a, INTERVAL 1 DAY, NULL, 10::HUGEINT * 9223372036854775807"
    assert rows(odd) == [[1, 2, "1 day", None, "92233720368547758070"]]
    for beyond in ("DATE 'infinity'", "TIME '24:00:00'", f"{2**127 - 1}::HUGEINT"):
        assert refusal(ask(f"SELECT {beyond}")) == (400, "query-failed")


def test_a_misspelt_column_is_answered_with_the_one_that_was_meant(tables, ask):
    for query in ("SELECT tial FROM flights", "SELECT id FROM old WHERE tial = 'N1'"):
        assert '"tail"' in ask(query).json()["detail"], query


@pytest.mark.slow
def test_a_view_runs_with_its_readers_rights(estate, tables, ask, rows):
    flights, _ = tables
    view = ask("CREATE VIEW low AS SELECT * FROM flights WHERE id < 3 -- the first").json()
    ask("CREATE VIEW lower AS SELECT low.id FROM low WHERE id < 2")
    assert rows("SELECT lower.id, b.tail FROM lower JOIN low b USING (id)") == [[1, "N1"]]

    guest = create_principal("guest", "service", actor=estate.owner)
    assert refusal(ask("FROM flights", guest)) == (403, "cross-workspace")
    assert refusal(ask("FROM flights", estate.west_app)) == (403, "cross-workspace")
    assert refusal(ask("FROM flights", estate.owner)) == (403, "forbidden")
    low = Dataset.objects.get(id=view["created"]["id"])
    grant(guest, [Privilege.TABLE_READ_DATA], low, actor=estate.owner)
    hidden = ask("FROM low", guest)
    assert refusal(hidden) == refusal(ask("FROM flights", guest)) == (404, "not-found")
    assert "flights" not in hidden.json()["detail"]
    grant(guest, [Privilege.DESCRIBE], flights, actor=estate.owner)
    assert refusal(ask("FROM low", guest)) == (403, "forbidden")
    grant(guest, [Privilege.TABLE_READ_DATA], flights, actor=estate.owner)
    assert rows("SELECT count(*) FROM low", by=guest) == [[2]]
    assert refusal(ask("CREATE TABLE mine AS FROM low", guest)) == (403, "forbidden")

    sql("UPDATE datasets SET view_definition = 'FROM lower' WHERE name = 'low'")
    assert "low → lower → low" in ask("FROM low").json()["detail"]


@pytest.mark.slow
def test_a_saved_answer_is_a_birth_with_provenance_and_tier(estate, tables, ask, rows):
    flights, old = tables
    statement = "CREATE TABLE kept AS SELECT id, o.tail FROM flights JOIN old o USING (id)"
    created = ask(statement, key="once").json()["created"]
    assert ask(statement, key="once").json()["created"] == created
    kept = Dataset.objects.get(id=created["id"])
    assert (kept.tier, kept.storage_backend, kept.row_count) == ("silver", "iceberg", 3)
    assert (kept.provenance.producer, {*kept.provenance.sources}) == ("sql", {flights.id, old.id})

    ask("CREATE VIEW main.default.seen WITH (tier = 'gold') AS (FROM kept)")
    seen = Dataset.objects.get(name="seen")
    assert (seen.tier, seen.provenance.sources) == ("gold", (kept.id,))
    assert [column["name"] for column in seen.shape["columns"]] == ["id", "tail"]
    ask("CREATE TABLE copy WITH (storage_backend = 'postgres') AS FROM seen")
    assert rows("SELECT sum(id) FROM copy") == [[6]]

    before = everything()
    late = "SELECT if(i < 300000, i, error('late')) AS n FROM range(400000) t(i)"
    for statement, expected in {
        "CREATE TABLE kept AS SELECT 1 AS n": (409, "name-taken"),
        f"CREATE TABLE half AS {late}": (400, "query-failed"),
        "CREATE VIEW broken AS SELECT nothing FROM flights": (400, "query-failed"),
        "CREATE VIEW IF NOT EXISTS seen AS SELECT 1": (400, "invalid"),
        "CREATE TEMP TABLE brief AS SELECT 1": (400, "invalid"),
        "CREATE TABLE bare (id INT)": (400, "invalid"),
        "CREATE TABLE odd WITH (tier = 'lead') AS SELECT 1": (400, "invalid"),
    }.items():
        assert refusal(ask(statement)) == expected, statement
    assert everything() == before


def test_an_exposed_native_is_refused_by_every_engine_and_never_saved(tables, ask):
    Port.objects.create(name="report")

    for engine in ("duckdb", "postgres", "spark"):
        assert refusal(ask("FROM flights", port="report", engine=engine)) == (409, "exposed")
    assert refusal(ask("CREATE TABLE kept AS FROM flights", port="report")) == (409, "exposed")
    assert not Dataset.objects.filter(name="kept").exists()

    ReadFlag.objects.create(mode="iceberg")
    assert len(ask("FROM flights", port="report").json()["rows"]) == 3


def test_a_native_has_no_other_substrate_in_an_outage(tables, ask, rows, store_outage):
    with store_outage():
        assert refusal(ask("FROM flights")) == (503, "substrate-unavailable")
        assert len(rows("FROM old")) == 3


def test_an_answer_that_may_lack_rows_is_not_saved(estate, tables, ask):
    unsealed_write(tables[0], [{"id": 9}])
    before = everything()["bucket"]

    assert ask("SELECT * FROM flights").json()["warnings"] == ["unsealed-write"]
    assert refusal(ask("CREATE TABLE copy AS SELECT * FROM flights")) == (409, "conflict")
    assert everything()["bucket"] == before
