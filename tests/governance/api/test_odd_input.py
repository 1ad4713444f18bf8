"""What the fuzzing in tests/conformance once found."""

from datetime import timedelta, timezone

import pytest
from django.test import Client
from jsonschema import Draft202012Validator

from governance.models import AccessEvent
from tests.support.estate import refusal


@pytest.fixture
def faults():
    """How an answer differs from what the OpenAPI document says of its route."""
    document = Client().get("/api/v1/schema", headers={"Accept": "application/json"}).json()

    def of(response, route):
        operation = document["paths"][f"/api/v1{route}"][response.request["REQUEST_METHOD"].lower()]
        content = operation["responses"][str(response.status_code)]["content"]
        schema = content["application/json"]["schema"] | {"components": document["components"]}
        return [each.message for each in Draft202012Validator(schema).iter_errors(response.json())]

    return of


def test_a_drop_a_preview_and_blank_choices_are_as_the_document_says(estate, faults, tmp_path):
    api, table = estate.api(), estate.create()
    (tmp_path / "flights.csv").write_text("id\n1\n")
    proposal = {"kind": "add-port", "params": {"name": "export"}, "reason": "Why"}

    with (tmp_path / "flights.csv").open() as file:
        preview = api.client.post("/api/v1/uploads/preview", {"file": file, "workspace": "east"})

    assert not faults(preview, "/uploads/preview")
    assert not faults(api.post("/leases", {"objects": [table.id]}), "/leases")
    assert not faults(estate.api(estate.operator).post("/decisions", proposal), "/decisions")
    assert not faults(api.client.delete(f"/api/v1/objects/{table.id}"), "/objects/{id}")


def test_an_instant_in_a_filter_takes_any_offset_but_stays_within_the_calendar(estate):
    api = estate.api()
    api.post(f"/objects/{estate.create().id}/credentials")
    at = AccessEvent.objects.get().at.astimezone(timezone(timedelta(hours=23)))

    assert api.get("/access-events", since=at.isoformat()).json()["count"] == 1
    assert api.get("/access-events", since=(at + timedelta(0, 1)).isoformat()).json()["count"] == 0
    for route in ("/access-events", "/storage", "/storage-history"):
        assert refusal(api.get(route, since="0001-01-01T00:00:00+01:00")) == (400, "invalid")


def test_a_near_miss_is_told_what_would_have_worked(estate):
    api, table = estate.api(), estate.create(storage_backend="postgres")
    form = "application/x-www-form-urlencoded"

    for answer, status, advice in (
        (api.get(f"/objects/{table.name}/rows"), 404, "addressed by its id"),
        (api.get(f"/objects/{table.id}/row"), 404, "See /api/v1/docs"),
        (api.client.post("/api/sql"), 404, "See /api/v1/docs"),
        (api.client.get("/v1/config"), 404, "under /iceberg"),
        (api.post("/sql", "sql=1", content_type=form), 415, "to application/json"),
        (api.post("/uploads", "name=a", content_type=form), 415, "to multipart/form-data"),
        (api.get(f"/objects/{table.id}/stream?format=xlsx"), 400, "'parquet'"),
        (api.get("/findings?kind=exposed"), 400, "'exposed-pair'"),
    ):
        assert (answer.status_code, advice in str(answer.json())) == (status, True), answer.text
