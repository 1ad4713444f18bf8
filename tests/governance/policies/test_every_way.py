"""What a bound principal reads, by any way, is the policies applied to the whole table.

The expected rows come from DuckDB, with masks written as its SQL and the library's own AES-CMAC.
`POLICY_SEED` picks other tables and policies.
"""

import io
import os
from datetime import date, timedelta
from random import Random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC
from pyiceberg.catalog.rest import RestCatalog

from governance.datasets.commits import table_of
from governance.door.v1 import Shape, open_dataset, to_records
from governance.models import Dataset, HashKey, Policy
from storage.rows.filter_columns import columns_in
from tests.governance.iceberg_rest.conftest import uri  # noqa: F401
from tests.governance.iceberg_rest.engine import Engine
from tests.governance.policies.people import SUBSTRATES, protect, query, reader, tag
from tests.support.estate import refusal

SEED = os.environ.get("POLICY_SEED", "0")
TYPES = {"id": "long", "name": "string", "code": "string", "born": "date", "n": "long"}
SHAPE = Shape.parse([{"name": name, "type": kind} for name, kind in TYPES.items()], ["id"])
WORDS = ["", "a", "ab", "abc", "añ😀bc", "x" * 16, "O'Hara", "b" * 33, "long " * 40]
# By mask and type. Any other pair is null.
MASKS = {
    ("hash", "string"): "lower(hex(cmac({0})))",
    ("hash", "long"): "cmac_long({0}::text)",
    ("last2", "string"): "CASE WHEN length({0}) > 2 THEN '****' || right({0}, 2) "
    "WHEN {0} IS NOT NULL THEN '****' END",
    ("year", "date"): "make_date(year({0}), 1, 1)",
}
TESTS = [
    *("n > 3", "n IN (1, 2, 7)", "n IS NULL", "id BETWEEN 10 AND 50", "name = 'abc'"),
    *("name != 'O''Hara'", "starts_with(code, 'a')", "code IS NOT NULL", "code = '****bc'"),
    *("born < '1990-01-01'", "born = '1970-01-01'", "name > '8'"),
]


def some_rows(chance, ids):
    def maybe(value):
        return None if chance.random() < 0.15 else value

    return [
        {
            "id": each,
            "name": maybe(chance.choice(WORDS)),
            "code": maybe(chance.choice(WORDS)),
            "born": maybe(date(1965, 1, 1) + timedelta(chance.randrange(12_000))),
            "n": maybe(chance.randrange(-2, 10)),
        }
        for each in ids
    ]


def some_filter(chance):
    one, other = chance.sample(TESTS, 2)
    return chance.choice([f"{one} OR {other}", f"NOT ({one} AND {other})", f"NOT {one}"])


def some_policies(estate, table, chance):
    """Sets them, and returns the masks of each column and the filters that bind the analyst."""
    masks, filters = {name: set() for name in TYPES}, []
    for number in range(chance.randint(2, 4)):
        column = chance.choice(list(TYPES))
        fitting = [mask for mask, kind in MASKS if kind == TYPES[column]]
        mask = chance.choice([*fitting * 4, "null", "year"])
        text = some_filter(chance) if number == 0 or chance.random() < 0.2 else ""
        target = {"dataset": table, "column": column}
        if chance.random() < 0.5 and not masks[column]:
            tag(estate, table, f"tag-{number}", column)
            target = {"tag": f"tag-{number}"}
        protect(estate, f"policy-{number}", **target, mask=mask, filter=text)
        masks[column].add(mask)
        filters += [f"({text})"] if text else []
    return masks, filters


def oracle(rows, masks, filters, key):
    def cmac(text):
        code = CMAC(AES(key))
        code.update(text.encode())
        return code.finalize()

    def shown(name):
        if not masks[name]:
            return name
        mask = next(iter(masks[name])) if len(masks[name]) == 1 else "null"
        return MASKS.get((mask, TYPES[name]), "CASE WHEN false THEN {0} END").format(name)

    def cmac_long(text):
        return int.from_bytes(cmac(text)[:8], "little", signed=True)

    db = duckdb.connect()
    db.create_function("cmac", cmac, ["VARCHAR"], "BLOB")
    db.create_function("cmac_long", cmac_long, ["VARCHAR"], "BIGINT")
    db.register("whole", pa.Table.from_pylist(rows, SHAPE.arrow))
    columns = ", ".join(f"{shown(name)} AS {name}" for name in TYPES)
    kept = f"SELECT * FROM whole WHERE {' AND '.join(filters)}"
    db.execute(f"CREATE TABLE people AS SELECT {columns} FROM ({kept})")
    return lambda sql: as_set(db.sql(sql).to_arrow_table())


def as_set(rows):
    """Takes Arrow, or the rows of a JSON answer."""
    records = to_records(rows) if isinstance(rows, pa.Table) else rows
    return sorted((list(r.values()) if isinstance(r, dict) else r for r in records), key=repr)


def paged(api, table, **asked):
    page = api.get(f"/objects/{table.id}/rows", limit=17, **asked).json()
    rows = page["rows"]
    while page["next"]:
        page = api.client.get(page["next"]).json()
        rows += page["rows"]
    return as_set(rows)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("substrate", SUBSTRATES)
def test_every_way_gives_the_policies_applied_to_the_whole_table(estate, uri, substrate, number):  # noqa: F811
    chance, analyst = Random(f"{SEED} {substrate} {number}"), reader(estate)
    table, api = (
        estate.create("people", shape=SHAPE, storage_backend=substrate),
        estate.api(analyst),
    )
    first, second = some_rows(chance, range(30)), some_rows(chance, range(30, 60))
    estate.open(table).append(pa.Table.from_pylist(first, SHAPE.arrow))
    snapshot = substrate == "iceberg" and table_of(table).snapshot_id
    estate.open(table).append(pa.Table.from_pylist(second, SHAPE.arrow))
    policies = some_policies(estate, table, chance)
    key = bytes(HashKey.objects.get().secret)
    expected = oracle(first + second, *policies, key)
    everything, where = expected("FROM people"), some_filter(chance)
    assert 0 < len(everything) <= 60

    def by_sql(sql, principal=analyst, **more):
        answer = query(estate, principal, sql, **more)
        assert answer.status_code == 200, answer.content
        return as_set(answer.json()["rows"])

    assert paged(api, table) == everything
    for each in [where, *chance.sample(TESTS, 3)]:
        assert paged(api, table, filter=each, columns="n,name") == expected(
            f"SELECT n, name FROM people WHERE {each}"
        )
    export = api.get(f"/objects/{table.id}/stream", format="parquet").getvalue()
    assert as_set(pq.read_table(io.BytesIO(export))) == everything
    measures = ["count", "min(name)", "max(born)"]
    groups = api.get(
        f"/objects/{table.id}/aggregate", measure=measures, group_by="code", filter=where
    )
    grouped = f"SELECT code, count(*), min(name), max(born) FROM people WHERE {where} GROUP BY code"
    assert as_set(groups.json()["rows"]) == expected(grouped)

    by_sql("CREATE VIEW whole AS FROM people", estate.app)
    assert by_sql("FROM whole") == everything
    joined = "SELECT a.id, b.born FROM people a JOIN people b ON a.name = b.code WHERE a.n > 3"
    for engine in ("duckdb", "postgres") if substrate == "postgres" else ("duckdb",):
        assert by_sql(joined, engine=engine) == expected(joined)
    by_sql("CREATE TABLE copied AS FROM whole", estate.app)
    assert paged(api, Dataset.objects.get(name="copied")) == everything
    by_sql("CREATE TABLE own AS FROM whole")
    by_tag = Policy.objects.exclude(tag="").exclude(filter="")
    if is_closed := any(policies[0][name] for p in by_tag for name in columns_in(p.filter)):
        assert refusal(query(estate, analyst, "FROM own")) == (403, "policy-bound")
    else:
        by_sql("CREATE TABLE own_copy AS FROM own")
        assert paged(api, Dataset.objects.get(name="own_copy")) == everything
        assert by_sql(joined.replace("people a", "own a")) == expected(joined)
    if snapshot:
        stock = RestCatalog(
            "carbon", uri=uri, warehouse="east", token=Engine(estate, analyst).token
        )
        for name in ["people"] if is_closed else ["people", "own"]:
            planned = stock.load_table(f"default.{name}").scan().to_arrow()
            assert as_set(planned.cast(SHAPE.relaxed().arrow)) == everything
        then = open_dataset(table.id, actor=analyst).at(snapshot=snapshot).read().rows
        assert as_set(then) == oracle(first, *policies, key)("FROM people")
        assert by_sql(f"FROM people AT (VERSION => {snapshot})") == as_set(then)
