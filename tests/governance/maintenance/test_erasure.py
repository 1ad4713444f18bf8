"""`erase-rows`, held against a search of the bucket and the database that is not Carbon's."""

import io
from random import Random
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.typedef import Record

from governance.datasets.commits import table_of
from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.policies import set_policy
from governance.maintenance.kinds.purge import Purge
from governance.models import (
    Dataset,
    DeletedKey,
    Finding,
    Mirror,
    Privilege,
    QuarantinedRow,
    ScanPlan,
)
from governance.vending import policy_files
from storage.catalog import open_catalog_as_admin
from storage.rows.shape import Shape
from storage.tables.entries import ContentFile
from storage.tables.snapshots import SnapshotWriter
from tests.governance.iceberg_rest.conftest import engine, uri  # noqa: F401
from tests.governance.iceberg_rest.engine import Engine, ok
from tests.governance.iceberg_rest.test_scan_planning import plan
from tests.storage.catalog.upstream.real import lakekeeper  # noqa: F401
from tests.support.cleanup import commit, finish, loaded, put, set_ref
from tests.support.erasure import (
    EARLIER,
    KEPT,
    SECRET,
    WHERE,
    as_stock_reads,
    by_id,
    erase,
    stock,
    write_history,
)
from tests.support.estate import COLUMNS, refusal, source
from tests.support.legacy import census, decide, legacy_native, mirror_of, open_findings, proposal
from tests.support.traces import traces

# ruff: noqa: F811

RARELY = pytest.mark.exhaustive


@pytest.mark.slow
@pytest.mark.parametrize("upstream", [False, pytest.param(True, marks=RARELY)])
def test_no_file_and_no_table_holds_an_erased_value(request, monkeypatch, upstream):
    if upstream:
        request.getfixturevalue("lakekeeper")
    needed = ("impatient", "sharing", "carry_out", "queue", "engine", "uri")
    __, estate, carry_out, queue, engine, uri = map(request.getfixturevalue, needed)
    signed = {"header.X-Iceberg-Access-Delegation": "remote-signing"}
    catalog = RestCatalog("east", uri=uri, token=engine.token, warehouse="east", **signed)
    email, name, earlier = secrets = ("zz-erased", "zz-name", "zz-before")
    columns = pa.schema(
        [pa.field("id", pa.int64(), False), ("email", pa.string()), ("name", pa.string())]
    )

    def people(*values):
        return pa.Table.from_pylist(
            [dict(zip(columns.names, v, strict=True)) for v in values], columns
        )

    summaries = {"write.summary.partition-limit": "100"}
    table = catalog.create_table("default.people", columns, properties=summaries)
    with table.update_schema() as update:
        update.set_identifier_fields("id")
    table.append(people((1, "ann", "Ann")))
    first = table.current_snapshot().snapshot_id
    table.append(people((2, earlier, name), (3, "bob", "Bob")))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()
    table.update_spec().add_identity("email").commit()
    table.delete("id = 2")
    table.append(people((2, email, name), (4, "dee", "Dee")))
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "dev").commit()
    table.append(people((5, "eve", "Eve")), branch="dev")
    dataset = Dataset.objects.get(name="people")
    carry_out(estate, "relocate-tenant", workspace="east")
    monkeypatch.setattr(Purge, "cost", lambda self: 0)  # So that its guards need no worker.
    estate.append(dataset, [{"id": 6, "email": "fay", "name": "Fay"}])
    now = loaded(dataset)
    statistics = {
        "snapshot-id": now.metadata["current-snapshot-id"],
        "statistics-path": put(f"{now.location}/metadata/partitions.stats", email.encode()),
        "file-size-in-bytes": len(email),
    }
    commit(
        estate, dataset, {"action": "set-partition-statistics", "partition-statistics": statistics}
    )
    put(f"{now.location}/data/email={email}/purged.csv", name.encode())
    census()
    purge = {"kind": "purge", "params": {"grace_hours": 0, "findings": list(_unreferenced())}}
    purge = estate.api(estate.operator).post("/decisions", purge | {"reason": "Tidy."}, key="purge")
    estate.api(estate.owner).post(f"/decisions/{purge.json()['id']}/approve")
    queue.drain()
    put(f"{now.location}/data/email={email}/uncommitted.csv", name.encode())
    census()
    query = {"workspace": "east", "sql": f"SELECT * FROM people WHERE name = '{name}'"}
    assert estate.api().post("/sql", query, key="query").json()["rows"] == [[2, email, name]]
    made = {"workspace": "east", "sql": "CREATE TABLE ids AS SELECT id FROM people"}
    assert estate.api().post("/sql", made).status_code < 300
    before = traces(*secrets)
    quoting = ("query", "manifest", "purgedobject", "decision", "finding", "idempotentrequest")
    assert {f"governance_{table}" for table in quoting} <= before
    for ending in (".parquet", ".avro", ".metadata.json", ".stats", "uncommitted.csv"):
        assert any(place.endswith(ending) for place in before), ending
    assert any(place.startswith("_quarantine/") for place in before)

    params = {"object": str(dataset.id), "filter": f"email = '{email}'"}
    asked = {"kind": "erase-rows", "params": params, "reason": f"{email.upper()} has asked."}
    filed = estate.api(estate.operator).post("/decisions", asked, key="proposal").json()
    owner, path = estate.api(estate.owner), f"/decisions/{filed['id']}"
    owner.post(f"{path}/comments", {"text": f"It is {email}, yes."})
    assert owner.post(f"{path}/approve").json()["state"] == "applying"
    queue.drain()

    assert traces(*secrets, email.upper()) == set()
    ended = owner.get(path).json()
    assert (ended["state"], ended["reason"]) == ("applied", "[withheld] has asked.")
    assert ended["outcome"] == filed["preview"]["figures"] | {"verified": True}
    assert ended["outcome"]["rows"] == 1
    assert [c["subject"] for c in filed["preview"]["changes"] if c["action"] == "keep"] == ["ids"]
    ids = {ref: [row["id"] for row in found] for ref, found in as_stock_reads(dataset).items()}
    assert ids == {"main": [1, 3, 4, 6], "dev": [1, 3, 4, 5], "audit": [1, 3]}
    assert stock(dataset).snapshot_by_id(first)
    assert refusal(owner.post(f"{path}/undo", {"reason": "Oops."})) == (409, "conflict")
    catalog.load_table("default.people").append(people((7, "gus", "Gus")))
    assert len(estate.read(dataset)) == Dataset.objects.get(id=dataset.id).row_count == 5
    assert open_findings() == set()


def _unreferenced():
    return Finding.objects.filter(kind="unreferenced-file").values_list("id", flat=True)


def test_a_row_that_no_longer_matches_stays(estate):
    dataset = write_history(estate, estate.create())
    estate.open(dataset).upsert(source([now := {"id": 2, "tail": "b"}]))

    assert erase(estate, dataset).outcome["rows"] == 0

    assert (by_id(estate.read(dataset)), traces(SECRET)) == (by_id([*KEPT, now]), set())


@pytest.mark.parametrize("substrate", ["iceberg", "postgres"])
def test_a_nested_filter_and_a_key_of_other_types(estate, substrate):
    person = {"type": "struct", "fields": [{"name": "name", "type": "string"}]}
    types = {"id": "uuid", "at": "timestamptz", "person": person}
    shape = Shape.parse([{"name": name, "type": types[name]} for name in types], ["id", "at"])
    dataset = estate.create(shape=shape, storage_backend=substrate)
    kept, erased = ({"id": str(uuid4()), "at": "2026-01-01T00:00:00Z"} for __ in range(2))
    estate.append(dataset, [kept, erased | {"person": {"name": EARLIER}}])
    estate.open(dataset).upsert(source([erased | {"person": {"name": SECRET}}]))

    erase(estate, dataset, f"person.name = '{SECRET}' AND at < '2026-02-01T00:00:00Z'")

    assert [row["id"] for row in estate.read(dataset)] == [kept["id"]]
    assert traces(SECRET, EARLIER, erased["id"]) == set()


def test_a_filter_that_matches_nothing_loses_no_snapshot(estate):
    dataset = write_history(estate, estate.create())
    before = loaded(dataset)
    assert "No row matches" in erase(estate, dataset, "tail = 'b'").preview["advice"]
    assert (loaded(dataset), len(as_stock_reads(dataset)["main"])) == (before, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "version", [pytest.param(1, marks=RARELY), pytest.param(2, marks=RARELY), 3]
)
def test_in_any_history_it_takes_just_the_rows_that_match_and_their_versions(
    estate, engine, version
):
    random, name = Random(version), "flights"
    schema = Shape.parse(COLUMNS, ["id"]).iceberg_json()
    ok(engine.create(name, schema=schema, properties={"format-version": str(version)}))
    dataset, now, tags, ever = Dataset.objects.get(name=name), {}, {}, set()
    for step in range(10):
        if random.random() < 0.3 and now:
            del now[gone := random.choice(sorted(now))]
            estate.open(dataset).delete(where=f"id = {gone}")
        else:
            new = {n: f"{random.choice('aaz')}-{step}-{n}-tail" for n in random.sample(range(8), 3)}
            estate.open(dataset).upsert(source([{"id": n, "tail": new[n]} for n in new]))
            now, ever = now | new, ever | set(new.items())
        if step % 3 == 0:
            commit(estate, dataset, set_ref(f"t{step}", table_of(dataset).snapshot_id))
            tags[f"t{step}"] = dict(now)
    gone_keys = {n for n, tail in ever if tail >= "z" and now.get(n, "z") >= "z"}
    erased = {tail for n, tail in ever if tail >= "z" or n in gone_keys}
    assert any(tail < "z" for tail in erased)

    erase(estate, dataset, "tail >= 'z'")

    assert traces(*erased) == set()
    assert as_stock_reads(dataset) == {
        ref: by_id({"id": n, "tail": tail} for n, tail in held.items() if tail not in erased)
        for ref, held in (tags | {"main": now}).items()
    }


def test_an_equality_delete_file_is_erased_and_what_it_hid_stays_hidden(estate):
    estate.append(dataset := estate.create(), [*KEPT, {"id": 2, "tail": SECRET}])
    estate.append(dataset, [{"id": 4, "tail": "hidden"}])
    table = table_of(dataset)
    write, columns = (
        SnapshotWriter(table.metadata, uuid4()),
        pa.schema([table.file_schema.field(1)]),
    )
    pq.write_table(pa.table([[SECRET, "hidden"]], schema=columns), sink := io.BytesIO())
    deletes = ContentFile.of(
        0,
        content=DataFileContent.EQUALITY_DELETES,
        file_path=put(write.new_data_location(), sink.getvalue()),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=2,
        file_size_in_bytes=sink.tell(),
        equality_ids=[2],
    )
    write.add([deletes])
    commit(estate, dataset, *write.append_to(table.loaded.ref, table.metadata, {}).updates)
    assert deletes.file_path.endswith(tuple(traces(SECRET)))

    erase(estate, dataset)

    assert (as_stock_reads(dataset), traces(SECRET)) == ({"main": KEPT}, set())


def test_the_files_and_plans_made_for_a_policy_go_too(estate):
    dataset = write_history(estate, estate.create())
    set_policy(estate.east, "few", dataset=dataset, filter="id < 3", actor=estate.owner)
    ok(plan(Engine.holding(estate, Privilege, estate.east)))
    assert any(place.startswith(policy_files.PREFIX) for place in traces(SECRET))

    erase(estate, dataset)

    assert (traces(SECRET, EARLIER), ScanPlan.objects.count()) == (set(), 0)


def test_a_dropped_column_of_the_same_name_is_searched_too(estate, engine, uri):
    estate.append(dataset := estate.create(), [{"id": 2, "tail": SECRET}])
    table = RestCatalog("e", uri=uri, token=engine.token, warehouse="east").load_table(
        "default.flights"
    )
    kind = table.schema().find_type("tail")
    table.update_schema().delete_column("tail").commit()
    table.update_schema().add_column("tail", kind).commit()

    erase(estate, dataset)

    assert (estate.read(dataset), traces(SECRET)) == ([{"id": 2, "tail": None}], set())


@pytest.mark.parametrize("identity", [["id"], []])
def test_a_dataset_in_postgres_alone(estate, identity):
    dataset = estate.create(storage_backend="postgres", shape=Shape.parse(COLUMNS, identity))
    estate.append(dataset, [*KEPT, {"id": 2, "tail": SECRET}])
    assert traces(SECRET) == {"dataset_rows"}

    assert erase(estate, dataset).outcome["rows"] == 1

    assert (estate.read(dataset), traces(SECRET)) == (KEPT, set())
    assert Dataset.objects.get(id=dataset.id).row_count == 2


@pytest.mark.slow
@pytest.mark.parametrize("lags", [False, True])
def test_a_mirror_loses_both_sides_and_goes_on_syncing(estate, carry_out, queue, lags):
    mirror = estate.create(storage_backend="postgres", shape=Shape.parse(COLUMNS, ["tail"]))
    estate.append(mirror, [*KEPT, {"id": 2, "tail": SECRET}, {"id": 2, "tail": EARLIER}])
    carry_out(estate, "set-write-flag", object=mirror.id, mode="mirror")
    estate.open(mirror).delete(where=f"tail = '{EARLIER}'")
    if not lags:
        queue.drain()
    assert DeletedKey.objects.exists() == lags

    erase(estate, mirror, "id = 2")

    assert traces(SECRET, EARLIER) == set()
    assert Dataset.objects.with_oracle().get(id=mirror.id).caught_up != lags
    estate.append(mirror, [new := {"id": 4, "tail": "d"}])
    queue.drain()
    assert estate.read(mirror) == as_stock_reads(mirror)["main"] == [*KEPT, new]
    assert Mirror.objects.get().method != "replace"
    assert open_findings() == set()


@pytest.mark.slow
def test_a_natives_leftover_and_quarantined_rows(estate):
    secret, stranded = {"id": 2, "tail": SECRET}, {"id": 2, "tail": EARLIER}
    promoted = mirror_of(estate, [*KEPT, secret])
    finish(decide(estate, "promote", object=promoted.id))
    estate.open(promoted).upsert(source([{"id": 1, "tail": "changed since"}]))
    declared = legacy_native(estate, [*KEPT, secret], [stranded, {"id": 9, "tail": "x"}])
    decide(estate, "declare-substrate", object=declared.id, resolution="keep-catalog")
    assert {"dataset_rows", "governance_quarantinedrow"} <= traces(SECRET, EARLIER)

    outcomes = [erase(estate, each).outcome for each in (promoted, declared)]

    assert [(o["postgres_rows"], o["quarantined_rows"]) for o in outcomes] == [(1, 0), (0, 1)]
    assert traces(SECRET, EARLIER) == set()
    assert [each.data["id"] for each in QuarantinedRow.objects.all()] == [9]
    assert open_findings() == {("leftover-rows", "mirror")}


@pytest.mark.parametrize("substrate", ["iceberg", "postgres"])
def test_a_dropped_dataset_is_erased_and_can_still_be_restored(estate, substrate):
    dropped = write_history(estate, estate.create(storage_backend=substrate))
    drop_object(dropped.id, purge=False, actor=estate.app)
    of_namesake = proposal(estate, "erase-rows", object=estate.create().id, filter=WHERE)
    assert of_namesake.preview["changes"][-1]["object"] == str(dropped.id)

    erase(estate, dropped)

    assert traces(SECRET, EARLIER) == set()
    live = open_catalog_as_admin().tables(estate.east.registry.warehouse_id)
    assert len(list(live)) == 1
    undrop_object(dropped.id, name="restored", actor=estate.app)
    assert by_id(estate.read(dropped)) == KEPT
