import io
from http.client import HTTPConnection, IncompleteRead

import pytest

from governance.access.tokens import issue_token
from governance.door.v1 import to_records
from storage.rows.formats import read_body
from tests.support.estate import SHAPE, refusal, sql

ROWS = [{"id": n, "tail": "ab"[n % 2]} for n in range(5)]


@pytest.mark.parametrize("substrate", ["postgres", "iceberg"])
def test_the_whole_contract_over_rest(estate, substrate):
    api, at = estate.api(), f"/objects/{estate.create(storage_backend=substrate).id}"

    def write(mode, body, **options):
        return api.post(f"{at}/rows?mode={mode}", body, **options).json()["rows"]

    assert write("replace", {"rows": ROWS}) == 5
    latin = "text/csv; charset=windows-1252"
    assert write("upsert", "id,tail\n4,é\n7,b\n", content_type=latin) == 2
    assert write("delete", {"rows": [{"id": 0}]}) == write("delete", {"filter": "id = 7"}) == 1

    page = api.get(f"{at}/rows", columns="tail,id", filter="id < 4", limit=2).json()
    last = api.client.get(page["next"]).json()
    assert (page["rows"] + last["rows"], last["next"]) == (ROWS[1:4], None)
    assert api.get(f"{at}/aggregate", measure=["count", "avg(id)"], group_by="tail").json() == {
        "rows": [
            {"tail": "a", "count": 1, "avg(id)": 2},
            {"tail": "b", "count": 2, "avg(id)": 2},
            {"tail": "é", "count": 1, "avg(id)": 4},
        ],
        "served_from": substrate,
        "warning": None,
    }
    for name in ("arrow", "csv", "jsonl", "parquet"):
        response = api.get(f"{at}/stream", format=name, filter="id < 4")
        body = read_body(io.BytesIO(response.getvalue()), response["Content-Type"], SHAPE)
        assert (to_records(body.read_all()), response["Carbon-Served-From"]) == (
            ROWS[1:4],
            substrate,
        )
    accepted = api.client.get(f"/api/v1{at}/stream", headers={"Accept": "text/csv"})
    assert accepted.getvalue().startswith(b'"id","tail"\r\n')
    evolved = api.post(f"{at}/schema", {"columns": [{"name": "miles", "type": "int"}]}).json()
    assert evolved == api.get(f"{at}/schema").json()
    assert [column["name"] for column in evolved["columns"]] == ["id", "tail", "miles"]


def test_a_bad_request_is_refused_with_its_cause(estate):
    api, at = estate.api(), f"/objects/{estate.create().id}"
    for response, cause in (
        (api.get(f"{at}/rows", filter="id = 1.5"), "whole number"),
        (api.get(f"{at}/rows", filter=["id = 1", "id = 2"]), "Give filter once"),
        (api.get(f"{at}/stream", columns="nope"), "no column 'nope'"),
        (api.get(f"{at}/stream", format="xlsx"), "format"),
        (api.get(f"{at}/aggregate", measure="sum(tail)"), "type is string"),
        (api.post(f"{at}/rows?mode=replace", {"filter": "id = 1"}), "Only mode=delete"),
        (api.post(f"{at}/rows?mode=delete", {"filter": "true", "rows": []}), "either keys or"),
        (api.post(f"{at}/rows?mode=delete", {"rows": ROWS}), "column 'tail'"),
        (api.post(f"{at}/rows?port=nope", {"rows": ROWS}), "no port 'nope'"),
        (api.post(f"{at}/schema", {"columns": [{"type": "int"}]}), "its name"),
    ):
        assert refusal(response) == (400, "invalid")
        assert cause in response.json()["detail"]


def test_the_web_server_breaks_off_a_failed_stream_and_lets_go_of_an_abandoned_one(estate, web):
    dataset = estate.create(storage_backend="postgres")
    sql(
        "INSERT INTO dataset_rows (dataset_id, data) SELECT %s, jsonb_build_object("
        "'id', nullif(n, 4000), 'tail', repeat('x', 10000)) FROM generate_series(1, 4000) n",
        dataset.id,
    )
    headers = {"Authorization": f"Bearer {issue_token(estate.app, 'web', actor=estate.owner)}"}

    def get(route):
        client = HTTPConnection("127.0.0.1", web)
        client.request("GET", f"/api/v1/objects/{dataset.id}/{route}", headers=headers)
        return client, client.getresponse()

    client, abandoned = get("stream?format=csv")
    assert abandoned.read(4) == b'"id"'
    abandoned.close()
    client.close()
    client, failed = get("stream?format=csv")  # on the one thread, so the first has ended

    assert failed.status == 200
    with pytest.raises(IncompleteRead):
        failed.read()
    client.close()
    client, _ = get("schema")
    client.close()
    assert sql("SELECT pid FROM pg_stat_activity WHERE query LIKE 'FETCH%'") == []
