"""The requests of stock engines. tests/conformance/test_engines.py runs the engines."""

import pytest

from governance.iceberg_rest import equality_deletes
from governance.models import Dataset
from storage.catalog.metadata.documents import SCHEMAS, in_force
from storage.tables.data_files import ROW_GROUP, TARGET_FILE
from tests.governance.iceberg_rest.engine import SCHEMA, Engine, appending, error, ok, set_property
from tests.support.compaction import compact, delete_by_equality, delete_by_position

BY_ID = {"fields": [{"source-id": 1, "field-id": 1000, "name": "id", "transform": "identity"}]}


@pytest.fixture
def duckdb(estate):
    engine = Engine(estate)
    engine.user_agent = "duckdb/v1.5.5(linux_amd64) python/3.11"
    return engine


def layout(result):
    return result["metadata"]["properties"].keys() & {ROW_GROUP, TARGET_FILE}


@pytest.mark.parametrize(("spec", "shown"), [({"fields": []}, {TARGET_FILE}), (BY_ID, set())])
def test_duckdb_alone_is_not_shown_the_layout_that_it_would_refuse(engine, duckdb, spec, shown):
    ok(engine.create(**{"partition-spec": spec}))

    assert layout(ok(duckdb.commit(set_property("x")))) == layout(ok(duckdb.load())) == shown
    etag, duckdb.user_agent = duckdb.load()["ETag"], None
    assert layout(ok(duckdb.load(etag=etag))) == {ROW_GROUP, TARGET_FILE}


def test_a_table_keeps_its_identity_when_duckdb_changes_its_columns(engine, duckdb):
    key, *others = SCHEMA["fields"]
    key = key | {"required": True}
    ok(engine.create(schema={**SCHEMA, "fields": [key, *others], "identifier-field-ids": [1]}))

    def change(client, *fields):
        schema = {"type": "struct", "fields": fields, "identifier-field-ids": []}
        current = {"action": "set-current-schema", "schema-id": -1}
        return client.commit({"action": "add-schema", "schema": schema}, current)

    def identity(answer):
        return in_force(ok(answer)["metadata"], SCHEMAS).get("identifier-field-ids", [])

    assert identity(change(duckdb, key | {"name": "renamed"}, *others)) == [1]
    assert error(change(duckdb, *others)) == (400, "BadRequest")
    assert identity(change(engine, key, *others)) == []


def test_pyiceberg_may_not_rewrite_files_past_equality_deletes(estate, engine):
    dataset = estate.create()
    estate.append(dataset, [{"id": n} for n in range(4)])

    def commit(operation):
        metadata = ok(engine.load())["metadata"]
        files = {"manifest-list": metadata["snapshots"][-1]["manifest-list"]}
        requires, updates = appending(metadata, summary={"operation": operation}, **files)
        return engine.commit(*updates, requires=requires)

    engine.user_agent = "PyIceberg/0.12.0"
    delete_by_position(estate, dataset, {0})
    ok(commit("overwrite"))
    delete_by_equality(estate, dataset, [1])

    refused = commit("overwrite")

    assert error(refused) == (400, "BadRequest")
    assert "could bring back deleted rows" in refused.text
    ok(commit("append"))
    engine.user_agent = None
    ok(commit("overwrite"))


@pytest.mark.parametrize(("source", "status"), [(1, 200), (2, 400)])
def test_duckdb_is_refused_equality_deletes_whose_key_lacks_the_partitions_column(
    estate, engine, duckdb, source, status
):
    field = {"source-id": source, "field-id": 1000, "name": "part", "transform": "bucket[1]"}
    ok(engine.create(**{"partition-spec": {"fields": [field]}}))
    estate.append(dataset := Dataset.objects.get(), [{"id": 1}, {"id": 2}])
    ok(duckdb.load())

    delete_by_equality(estate, dataset, [1])

    assert (duckdb.load().status_code, engine.load().status_code) == (status, 200)
    compact(estate, dataset)
    ok(duckdb.load())


@pytest.mark.parametrize(
    ("source", "checked", "closed"),
    [(1, 32, []), (2, 32, [1, 2]), (1, 1, [1])],
    ids=["right", "wrong", "unchecked"],
)
def test_duckdb_cannot_travel_to_a_snapshot_that_it_may_misread(
    estate, engine, duckdb, monkeypatch, source, checked, closed
):
    monkeypatch.setattr(equality_deletes, "MAX_CHECKED", checked)
    field = {"source-id": source, "field-id": 1000, "name": "part", "transform": "bucket[1]"}
    ok(engine.create(**{"partition-spec": {"fields": [field]}}))
    estate.append(dataset := Dataset.objects.get(), [{"id": 1}, {"id": 2}])
    delete_by_equality(estate, dataset, [1])
    estate.append(dataset, [{"id": 3}])
    compact(estate, dataset)

    real, shown = (ok(each.load())["metadata"]["snapshots"] for each in (engine, duckdb))

    assert [n for n, each in enumerate(real) if each != shown[n]] == closed
    assert all(shown[n]["manifest-list"].endswith(equality_deletes.REASON) for n in closed)


def test_a_new_table_may_get_its_spec_before_its_schema_is_current(engine, duckdb):
    staged = duckdb.stage(properties={ROW_GROUP: "1024"})["metadata"]
    updates = [
        {"action": "assign-uuid", "uuid": staged["table-uuid"]},
        {"action": "add-schema", "schema": SCHEMA},
        {"action": "add-spec", "spec": BY_ID},
        {"action": "set-default-spec", "spec-id": 0},
        {"action": "add-sort-order", "sort-order": {"fields": []}},
        {"action": "set-default-sort-order", "sort-order-id": 0},
        {"action": "set-properties", "updates": staged["properties"]},
    ]
    creating = {"requires": [{"type": "assert-create"}]}

    assert error(duckdb.commit(*updates, **creating)) == (400, "BadRequest")
    ok(duckdb.commit(*updates, {"action": "set-current-schema", "schema-id": 0}, **creating))

    assert ROW_GROUP not in staged["properties"]
    assert ok(engine.load())["metadata"]["properties"][ROW_GROUP] == "1024"


def test_a_namespace_shows_its_own_location_or_one_that_holds_no_table(engine):
    ok(engine.create_namespace("own", location="s3://theirs/own"))
    table = ok(engine.create())["metadata"]["location"]

    own, default = (ok(engine.send("GET", f"namespaces/{name}")) for name in ("own", "default"))

    assert own["properties"] == {"location": "s3://theirs/own"}
    assert not table.startswith(default["properties"]["location"])
