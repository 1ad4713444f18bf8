"""A tag stays with its data: through renames, into derived tables, and past drops."""

import pytest
from pyiceberg.types import StringType

from governance.access.policies import policy_names
from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.policies import set_policy
from governance.models import Dataset, TrackedColumn
from storage.rows.shape import Shape
from tests.governance.decisions.scenarios import stray
from tests.governance.describing.calls import (
    change,
    change_column,
    column_tags,
    found,
    named,
    new_schema,
    run,
)
from tests.governance.iceberg_rest.engine import Engine, error, identifier, ok
from tests.support.cleanup import finish
from tests.support.estate import refusal
from tests.support.legacy import decide, mirror_of, undo

ROWS = [{"id": 1, "tail": "N1"}]


def evolve(pyiceberg, name="flights"):
    return pyiceberg.load_table(f"default.{name}").update_schema()


def test_it_follows_its_column_and_not_the_name(estate, api, pyiceberg):
    change_column(api, estate.create(), "tail", tags=["pii"])

    evolve(pyiceberg).rename_column("tail", "reg").commit()
    evolve(pyiceberg).add_column("tail", StringType()).commit()
    assert column_tags(api) == {"reg": ["pii"]}
    evolve(pyiceberg).rename_column("tail", "reg").rename_column("reg", "tail").commit()
    assert column_tags(api) == {"tail": ["pii"]}
    held = pyiceberg.load_table("default.flights").schema().schema_id

    evolve(pyiceberg).delete_column("tail").commit()
    evolve(pyiceberg).add_column("tail", StringType()).commit()
    assert (column_tags(api), found(api, tag="pii")) == ({}, [])

    ok(Engine(estate).commit({"action": "set-current-schema", "schema-id": held}))
    assert column_tags(api) == {"tail": ["pii"]}


def test_it_follows_a_column_that_was_tagged_before_the_table_existed(estate, api, pyiceberg):
    dataset = estate.create(storage_backend="postgres")
    estate.append(dataset, ROWS)
    change_column(api, dataset, "tail", tags=["pii"])

    finish(decide(estate, "promote", object=dataset.id))
    assert TrackedColumn.objects.get().field_id == 2
    evolve(pyiceberg).rename_column("tail", "reg").commit()

    assert column_tags(api) == {"reg": ["pii"]}


def test_it_follows_a_column_of_a_mirror_that_the_application_sealed(estate, api, pyiceberg):
    mirror = mirror_of(estate, ROWS, name="flights")
    change_column(api, mirror, "tail", tags=["pii"])
    mirror.transactions.update(metadata={"sink": "iceberg_native"})

    evolve(pyiceberg).rename_column("tail", "id").rename_column("id", "tail").commit()

    assert column_tags(api) == {"id": ["pii"]}


def test_a_table_in_postgres_loses_it_with_the_column(estate, api):
    change_column(api, estate.create(storage_backend="postgres"), "tail", tags=["pii"])

    run(api, "CREATE OR REPLACE TABLE flights AS SELECT id, tail AS reg FROM flights")
    run(api, "CREATE OR REPLACE TABLE flights AS SELECT id, reg, 'x' AS tail FROM flights")

    assert column_tags(api) == {"reg": ["pii"]}


# Each with the columns that must have no tag. DuckDB's answer says which must have it.
QUERIES = {
    "SELECT id, upper(secret) AS a, other FROM t": {"id", "other"},
    "SELECT * FROM t": {"id", "other"},
    "SELECT SECRET AS other, other AS secret FROM T": {"secret"},
    "SELECT * EXCLUDE (id) REPLACE (secret || '' AS other) FROM t": set(),
    "SELECT * RENAME (secret AS a) FROM t": set(),
    "WITH c(a, b) AS (SELECT id, secret FROM t) SELECT b AS x, a AS y FROM c": {"y"},
    "SELECT p AS x, q AS y FROM (SELECT secret, other FROM t) s(p, q)": {"y"},
    "SELECT q FROM (SELECT other, secret AS q FROM t) s(p)": set(),
    "SELECT other AS a, id FROM t UNION ALL SELECT secret, id FROM t": {"id"},
    "SELECT '' a, '' b UNION BY NAME SELECT secret b, other a FROM t": set(),
    "SELECT secret AS a, a || '!' AS b, id FROM t": {"id"},
    "SELECT (SELECT max(secret) FROM t) AS a, id FROM t": {"id"},
    "SELECT t::varchar AS a FROM t": set(),
    "SELECT s::varchar AS a FROM (SELECT secret FROM t) s": set(),
    "SELECT s.f AS a FROM (SELECT {'f': secret} AS s FROM t)": set(),
    "SELECT secret.upper() AS a FROM t": set(),
    "SELECT list_transform([1], lambda other: secret)::varchar AS a FROM t": set(),
    "SELECT unnest({'a': secret, 'b': other}) FROM t": set(),
    'SELECT current_date AS a FROM (SELECT secret AS "current_date" FROM t)': set(),
    "SELECT concat(*COLUMNS('s.*')) AS a FROM t": set(),
    "SELECT #2 AS a FROM t": set(),
    "SELECT COLUMNS('sec.*') FROM t": set(),
    "SELECT other AS a FROM t AS x(id, other, b)": set(),
    "SELECT value AS a FROM (UNPIVOT t ON secret, other)": set(),
    "SELECT x AS a FROM t, unnest([secret]) u(x)": set(),
    "SELECT x AS a FROM t, (SELECT secret AS x)": set(),
    "SELECT x AS a FROM t, (VALUES (secret)) u(x)": set(),
    "SELECT x FROM (SELECT 'z' x) l FULL JOIN (SELECT secret x FROM t) r USING (x)": set(),
    "SELECT hidden AS a, id FROM v": {"id"},
    "SELECT count(*) AS n, max(secret) AS a FROM t": {"n"},
    "SELECT id FROM t WHERE secret <> ''": {"id"},
}


@pytest.mark.slow
def test_it_passes_to_each_column_of_a_derived_table_that_holds_its_values(estate, api):
    kinds = {"id": "long", "secret": "string", "other": "string"}
    table = estate.create(
        "t", shape=Shape.parse([{"name": n, "type": t} for n, t in kinds.items()])
    )
    estate.append(table, [{"id": 1, "secret": "MARK", "other": "plain"}])
    change_column(api, table, "secret", tags=["pii"])
    run(api, "CREATE VIEW v AS SELECT id, secret AS hidden FROM t")

    for number, (query, clean) in enumerate(QUERIES.items()):
        run(api, f"CREATE TABLE d{number} WITH (storage_backend = 'postgres') AS {query}")
        rows = estate.read(Dataset.objects.get(name=f"d{number}"))
        marked = {name for row in rows for name, value in row.items() if "MARK" in str(value)}
        tagged = set(column_tags(api, f"d{number}"))
        assert (marked - tagged, clean & tagged) == (set(), set()), query
        assert marked or "WHERE" in query, query


def test_it_passes_on_from_an_old_snapshot_in_which_its_column_had_another_name(
    estate, api, pyiceberg
):
    estate.append(dataset := estate.create(), ROWS)
    change_column(api, dataset, "tail", tags=["pii"])
    snapshot = pyiceberg.load_table("default.flights").current_snapshot().snapshot_id
    evolve(pyiceberg).delete_column("tail").commit()

    run(api, f"CREATE TABLE old AS SELECT tail FROM flights AT (VERSION => {snapshot})")

    assert column_tags(api, "old") == {"tail": ["pii"]}


def test_a_table_takes_the_tags_of_its_sources_and_their_schemas(estate, api):
    new_schema(api, "hr", tags=["internal"])
    source = estate.create(schema="hr")
    change(api, source, tags=["eu"])
    change_column(api, source, "tail", tags=["pii"])
    run(api, "CREATE VIEW v AS FROM hr.flights")
    view = named(api, "v")["id"]

    run(api, "CREATE TABLE by_sql AS FROM v")
    columns = [{"name": "TAIL", "type": "string"}, {"name": "n", "type": "int", "tags": ["own"]}]
    provenance = {"producer": "transform", "sources": [view]}
    api.post(
        "/objects",
        {"workspace": "east", "name": "made", "columns": columns, "provenance": provenance},
    )

    assert [named(api, name)["tags"] for name in ("by_sql", "made")] == [["eu", "internal"]] * 2
    assert column_tags(api, "by_sql") == {"tail": ["pii"]}
    assert column_tags(api, "made") == {"TAIL": ["pii"], "n": ["own"]}


def test_registering_a_dropped_table_s_files_keeps_its_tags(estate, api):
    new_schema(api, "hr", tags=["internal"])
    dataset, engine = estate.create(schema="hr", description="Crew"), Engine(estate)
    change_column(api, dataset, "tail", tags=["pii"])
    file = ok(engine.load(namespace="hr"))["metadata-location"]
    drop_object(dataset.id, purge=False, actor=estate.app)

    ok(engine.register(file))

    now = named(api, "adopted")
    assert (now["tags"], now["description"]) == (["internal"], "Crew")
    assert column_tags(api, "adopted") == {"tail": ["pii"]}


def test_a_table_that_is_adopted_again_has_its_tags_and_policies_again(estate, api):

    asked = {"workspace": "east", "tables": [stray("orders", estate.east.registry.warehouse_id)]}
    finish(adoption := decide(estate, "adopt-table", **asked))
    change_column(api, first := Dataset.objects.get(name="orders"), "tail", tags=["pii"])
    set_policy(estate.east, "p", dataset=first, column="tail", mask="null", actor=estate.owner)
    finish(undo(estate, adoption))

    finish(decide(estate, "adopt-table", **asked))

    assert column_tags(api, "orders") == {"tail": ["pii"]}
    assert policy_names(Dataset.objects.live().get().id, estate.app) == ["p"]


def test_dropping_a_schema_and_making_it_again_frees_nothing(estate, api, pyiceberg):
    new_schema(api, "hr", tags=["internal"])
    dataset = estate.create(schema="hr")
    drop_object(dataset.id, purge=False, actor=estate.app)
    pyiceberg.drop_namespace("hr")
    pyiceberg.create_namespace("hr")

    undrop_object(dataset.id, actor=estate.app)

    assert named(api, "flights")["tags"] == ["internal"]


def test_only_a_decision_takes_data_from_under_a_policy_s_tag(estate, api):
    schema = new_schema(api, "hr", tags=["pii", "free"])
    new_schema(api, "hr.x")
    inside, tagged = estate.create("inside", schema="hr.x"), estate.create()
    change(api, tagged, tags=["pii"])
    change_column(api, tagged, "tail", tags=["pii"])
    engine = Engine(estate)
    set_policy(estate.east, "p", tag="pii", mask="null", exempt=[estate.app], actor=estate.owner)
    moving = {"source": identifier("inside", "hr", "x"), "destination": identifier("inside")}

    for path, body in [
        (f"/objects/{tagged.id}", {"tags": []}),
        (f"/objects/{tagged.id}/columns/tail", {"tags": ["other"]}),
        (f"/schemas/{schema['id']}", {"tags": ["free"]}),
        (f"/objects/{inside.id}", {"schema": "default"}),
    ]:
        assert refusal(api.patch(path, **body)) == (409, "decision-required"), path
    assert error(engine.send("POST", "tables/rename", moving)) == (400, "DecisionRequired")

    assert ok(api.patch(f"/schemas/{schema['id']}", tags=["pii"]))["tags"] == ["pii"]
    assert change(api, inside, schema="hr")["schema"] == "hr"
    assert change(api, inside, schema="default", tags=["pii"])["schema"] == "default"


def test_the_decisions_say_who_may_see_more_and_then_free_the_rows(estate, api):
    new_schema(api, "hr", tags=["pii"])
    moved, staying = (estate.create(name, schema="hr") for name in ("moved", "staying"))
    for dataset in (moved, staying):
        estate.append(dataset, ROWS)
    run(api, "CREATE VIEW report AS FROM hr.moved")
    set_policy(estate.east, "p", tag="pii", column="tail", mask="null", actor=estate.owner)

    moving = decide(estate, "move-object", object=moved.id, schema_name="default")

    assert [estate.read(each)[0]["tail"] for each in (moved, staying)] == ["N1", None]
    harms = " ".join(moving.preview["harms"])
    assert "of moved from: east-app" in harms
    assert "will fail: report" in harms
    decide(estate, "remove-tag", tag="PII", workspace="east", schema_name="hr")
    assert estate.read(staying) == ROWS


def test_tagging_a_view_warns_that_policies_cover_tables(estate):
    api, table = estate.api(), estate.create()
    asked = {"workspace": "east", "name": "v", "kind": "view", "view_definition": "FROM flights"}
    born = api.post("/objects", asked | {"tags": ["pii"]}).json()

    def warnings(object_id, path="", **body):
        return api.patch(f"/objects/{object_id}{path}", **body).json()["warnings"]

    assert "Policies cover tables" in born["warnings"][0]
    for path in ("", "/columns/tail"):
        assert warnings(born["id"], path, tags=["pii"]) == born["warnings"]
        assert warnings(born["id"], path, tags=[]) == warnings(table.id, path, tags=["pii"]) == []
