import io
from uuid import uuid4

import pyarrow as pa
import pytest
from django.db import transaction
from django.test.client import encode_multipart

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.door.uploads import create_with_rows
from governance.gate.births import NewObject
from governance.gate.new_tables import sweep_new_tables
from governance.models import Dataset, PendingCommit, Privilege
from storage.uploads.limits import ROWS_AT_ONCE
from tests.support.estate import everything, refusal

FILE = "Prices\n\nid;price;day\n1;1.234,5;01/02/2024\n"
substrates = pytest.mark.parametrize("substrate", ["iceberg", "postgres"])


def send(api, content=FILE, *, to="/uploads", key=None, **parts):
    """With a new boundary each time, and a name that says nothing of the format."""
    file, boundary = io.BytesIO(content.encode()), uuid4().hex
    file.name = "export.xls"
    parts = {"file": file, "workspace": "east", "name": "prices", "dates": "day-first"} | parts
    return api.client.generic(
        "POST",
        f"/api/v1{to}",
        encode_multipart(boundary, parts),
        f"multipart/form-data; boundary={boundary}",
        headers={"Idempotency-Key": key} if key else {},
    )


def test_a_file_becomes_a_native_with_its_rows_and_only_once(estate):
    api = estate.api()
    first = send(api, key="k", identity='["id"]', tier="bronze", types='{"id": "int"}')

    born = first.json()
    assert first.status_code == 201, born
    assert (born["storage_backend"], born["tier"], born["row_count"]) == ("iceberg", "bronze", 1)
    assert (born["identity"], born["columns"][0]["type"]) == (["id"], "int")
    assert born["provenance"] == {"producer": "upload", "sources": [], "upstream": []}
    assert "The header is line 3" in born["notes"][0]
    rows = api.client.get(f"{first['Location']}/rows").json()["rows"]
    assert rows == [{"id": 1, "price": 1234.5, "day": "2024-02-01"}]

    again = send(api, key="k", types='{"id": "int"}', tier="bronze", identity='["id"]')
    assert (again.json(), again["Idempotent-Replayed"]) == (born, "true")
    other = send(
        api, FILE + "2;;\n", key="k", identity='["id"]', tier="bronze", types='{"id": "int"}'
    )
    assert refusal(other) == (422, "idempotency-key-reused")
    assert refusal(send(api)) == (409, "name-taken")


def test_a_preview_and_every_refusal_leave_nothing(estate):
    api, viewer, foreign = estate.api(), estate.api(estate.viewer), estate.api(estate.west_app)
    before = everything()

    shown = send(api, to="/uploads/preview", name="").json()
    assert [column["type"] for column in shown["columns"]] == ["long", "double", "date"]
    assert (shown["format"], shown["row_count"], shown["rows"][0]["price"]) == ("csv", 1, 1234.5)

    for parts in ({"dates": ""}, {"types": "{"}, {"sheeet": "a"}, {"identity": '["no"]'}):
        response = send(api, **parts)
        assert (refusal(response), list(response.json()["fields"])) == ((400, "invalid"), [*parts])
    assert refusal(send(api, "")) == (400, "invalid")
    assert refusal(send(api, "a" + ",a" * 1000)) == (413, "too-large")
    assert api.post("/uploads", {"name": "x"}).status_code == 415
    for to in ("/uploads", "/uploads/preview"):
        assert refusal(send(viewer, to=to)) == (403, "forbidden")
        assert refusal(send(foreign, to=to)) == (403, "cross-workspace")
    assert everything() == before


@substrates
def test_create_is_enough_and_a_late_bad_value_leaves_nothing(estate, substrate):
    grant(
        maker := create_principal("maker", "service", actor=estate.owner),
        [Privilege.CREATE],
        estate.east,
        actor=estate.owner,
    )
    api, content = estate.api(maker), "n,m\n" + "1,1\n" * ROWS_AT_ONCE * 5 + "1.5,1\n"
    before = everything()

    failed = send(api, content, key="k", storage_backend=substrate, types='{"n": "long"}')

    assert f"Line {ROWS_AT_ONCE * 5 + 2}, column 'n'" in failed.json()["detail"]
    assert (everything(), PendingCommit.objects.count()) == (before, 0)
    assert send(api, storage_backend=substrate).json()["row_count"] == 1


def test_the_sweep_removes_what_a_crash_or_a_callers_rollback_left(estate):
    class Crash(BaseException):
        """Passes every `except Exception`, as the end of the process would."""

    rows = pa.table({"n": range(100_000)})

    def crashing():
        yield from rows.to_batches()
        raise Crash

    new, before = NewObject(workspace="east", name="lost"), everything()
    with pytest.raises(Crash):
        create_with_rows(
            new, pa.RecordBatchReader.from_batches(rows.schema, crashing()), actor=estate.app
        )
    with transaction.atomic():
        assert create_with_rows(new, rows.to_reader(), actor=estate.app).row_count == 100_000
        transaction.set_rollback(True)

    assert not Dataset.objects.exists()
    assert PendingCommit.objects.count() == 2
    assert any(key.endswith(".parquet") for key in everything()["bucket"])
    sweep_new_tables()
    assert (everything(), PendingCommit.objects.count()) == (before, 0)


@substrates
def test_a_file_that_repeats_a_key_of_its_identity_is_refused_whole(estate, substrate):
    api = estate.api()
    before = everything()

    answer = send(api, "id,t\n1,a\n2,b\n1,c\n", identity='["id"]', storage_backend=substrate)

    assert refusal(answer) == (400, "invalid")
    assert "2 rows share their id" in answer.json()["detail"]
    assert everything() == before


@substrates
def test_a_file_replaces_a_tables_rows_in_the_tables_own_types(estate, substrate):
    api, parts = estate.api(), {"replace": "true", "storage_backend": substrate}
    born = send(api, "id,zip\n1,007\n2,08\n", identity='["id"]', **parts)

    again = send(api, "ZIP,id,city\n1200,3,Lugo\n", **parts)

    assert (born.status_code, again.status_code) == (201, 200)
    assert (again.json()["id"], again.json()["identity"]) == (born.json()["id"], ["id"])
    assert again.json()["notes"] == ["The column 'city' is added to the table."]
    rows = api.client.get(f"{born['Location']}/rows").json()["rows"]
    assert rows == [{"id": 3, "zip": "1200", "city": "Lugo"}]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("id\n1\n", "lacks columns that prices has: zip"),
        ("id,zip\n1,a\n1,b\n", "share their id"),
        ("id,zip\n1,a\nx,b\n", "Line 3"),
        ("id,zip\n,a\n", "id"),
        ("", "empty"),
    ],
)
def test_a_file_that_does_not_fit_replaces_nothing(estate, content, why):
    api = estate.api()
    born, before = send(api, "id,zip\n1,007\n", identity='["id"]'), everything()

    refused = send(api, content, replace="true")

    assert (refused.status_code, why in refused.json()["detail"]) == (400, True), refused.json()
    assert everything() == before
    assert api.client.get(f"{born['Location']}/rows").json()["rows"] == [{"id": 1, "zip": "007"}]
