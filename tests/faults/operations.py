"""Pieces of work to be cut short. Each readies its own dataset, and returns how to make one
attempt and how to tell that the work was done exactly once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

from django.core.files.uploadedfile import SimpleUploadedFile

from governance.datasets.commits import table_of
from governance.decisions.approval import carry_out
from governance.door.mirror import sync
from governance.models import AccessEvent, Dataset, Decision, SyncRequest
from governance.rollout.kinds.base import find_table
from tests.governance.iceberg_rest.engine import Engine, appending, ok
from tests.support.estate import COLUMNS, sql

ROWS = [{"id": 1, "tail": "EC-1"}]


@dataclass(frozen=True)
class Operation:
    attempt: Callable
    check: Callable


def fresh(estate, substrate, rows=()):
    dataset = estate.create(f"t_{uuid4().hex}", storage_backend=substrate)
    if rows:
        estate.append(dataset, rows)
    return dataset


def posting(api, path, body=None):
    key = str(uuid4())
    return lambda: api.post(path, body, key=key)


def proposal(kind, dataset, **params):
    return {"kind": kind, "params": {"object": str(dataset.id), **params}, "reason": "A test."}


def proposed(estate, kind, dataset, **params):
    answer = estate.api(estate.operator).post("/decisions", proposal(kind, dataset, **params))
    return Decision.objects.get(id=answer.json()["id"])


def approved(estate, kind, dataset, **params):
    decision = proposed(estate, kind, dataset, **params)
    assert estate.api(estate.owner).post(f"/decisions/{decision.id}/approve").status_code < 300
    return decision


def mirror(estate, rows=()):
    dataset = fresh(estate, "postgres", rows)
    carry_out(approved(estate, "set-write-flag", dataset, mode="mirror").id)
    return dataset


def applied_once(decision):
    decision.refresh_from_db()
    assert decision.state == "applied", decision.note
    query = "SELECT 1 FROM governance_auditrecord WHERE action = 'applied' AND subject_id = %s"
    assert len(sql(query, str(decision.id))) == 1


def holds(estate, name, rows):
    assert estate.read(Dataset.objects.get(name=name)) == rows


def birth(estate):
    body = {"workspace": "east", "name": f"t_{uuid4().hex}", "columns": COLUMNS}
    attempt = posting(estate.api(), "/objects", body | {"storage_backend": "iceberg"})
    return Operation(attempt, lambda answer: holds(estate, body["name"], []))


def upload(estate):
    api, name, headers = estate.api(), f"t_{uuid4().hex}", {"Idempotency-Key": str(uuid4())}

    def attempt():
        file = SimpleUploadedFile("flights.csv", b"id,tail\n1,EC-1\n")
        form = {"workspace": "east", "name": name, "file": file}
        return api.client.post("/api/v1/uploads", form, headers=headers)

    return Operation(attempt, lambda answer: holds(estate, name, ROWS))


def _append(estate, dataset):
    attempt = posting(estate.api(), f"/objects/{dataset.id}/rows", {"rows": ROWS})
    return Operation(attempt, lambda answer: holds(estate, dataset.name, ROWS))


def native_append(estate):
    return _append(estate, fresh(estate, "iceberg"))


def mirror_append(estate):
    return _append(estate, mirror(estate))


def _read(estate, dataset):
    def check(answer):
        assert answer.json()["rows"] == ROWS

    return Operation(partial(estate.api().get, f"/objects/{dataset.id}/rows"), check)


def native_read(estate):
    return _read(estate, fresh(estate, "iceberg", ROWS))


def postgres_read(estate):
    return _read(estate, fresh(estate, "postgres", ROWS))


def query(estate):
    native, other = (fresh(estate, each, ROWS).name for each in ("iceberg", "postgres"))
    body = {"workspace": "east", "sql": f"SELECT id FROM {native} JOIN {other} USING (id)"}

    def check(answer):
        assert answer.json()["rows"] == [[1]]

    return Operation(posting(estate.api(), "/sql", body), check)


def credential(estate):
    dataset = fresh(estate, "iceberg")

    def check(answer):
        assert AccessEvent.objects.filter(detail__access_key_id=answer.json()["access_key_id"])

    wanted = {"privilege": "TABLE_READ_DATA"}
    return Operation(posting(estate.api(), f"/objects/{dataset.id}/credentials", wanted), check)


def proposing(estate):
    dataset = mirror(estate, ROWS)
    sync.run_requested(dataset.id)

    def check(answer):
        filed = Decision.objects.get(kind="promote", params__object=str(dataset.id))
        assert str(filed.id) == answer.json()["id"]

    body = proposal("promote", dataset)
    return Operation(posting(estate.api(estate.operator), "/decisions", body), check)


def approval(estate):
    decision = proposed(estate, "set-write-flag", fresh(estate, "postgres"), mode="off")
    attempt = posting(estate.api(estate.owner), f"/decisions/{decision.id}/approve")
    return Operation(attempt, lambda answer: applied_once(decision))


def reclaiming(estate):
    dataset = mirror(estate, ROWS)
    carry_out(approved(estate, "promote", dataset).id)
    decision = proposed(estate, "reclaim-rows", dataset)

    def check(answer):
        applied_once(decision)
        assert not dataset.rows.exists()
        holds(estate, dataset.name, ROWS)

    return Operation(posting(estate.api(estate.owner), f"/decisions/{decision.id}/approve"), check)


def engine_birth(estate):
    engine, name, key = Engine(estate), f"t_{uuid4().hex}", str(uuid4())
    return Operation(lambda: engine.create(name, key=key), lambda answer: holds(estate, name, []))


def engine_commit(estate):
    engine, key, dataset = Engine(estate), str(uuid4()), fresh(estate, "iceberg")
    requires, updates = appending(ok(engine.load(dataset.name))["metadata"])

    def check(answer):
        assert len(ok(engine.load(dataset.name))["metadata"]["snapshots"]) == 1
        assert dataset.transactions.count() == 2  # with its birth

    return Operation(
        lambda: engine.commit(*updates, name=dataset.name, requires=requires, key=key), check
    )


def engine_load(estate):
    engine, dataset = Engine(estate), fresh(estate, "iceberg")

    def check(answer):
        assert answer.json()["storage-credentials"]

    return Operation(lambda: engine.load(dataset.name, way="vended-credentials"), check)


def syncing(estate):
    dataset = mirror(estate)
    estate.append(dataset, ROWS)

    def check():
        copy = table_of(find_table(dataset.id))
        assert copy.scan().read_all().to_pylist() == ROWS
        assert find_table(dataset.id).caught_up
        assert not SyncRequest.objects.filter(dataset=dataset)

    return Operation(lambda: sync.run_requested(dataset.id), check)


def promotion(estate):
    dataset = mirror(estate, ROWS)
    decision = approved(estate, "promote", dataset)

    def check():
        applied_once(decision)
        assert Dataset.objects.get(id=dataset.id).storage_backend == "iceberg"
        holds(estate, dataset.name, ROWS)

    return Operation(lambda: carry_out(decision.id), check)
