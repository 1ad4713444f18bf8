"""Stock PyIceberg, which holds a token and no storage key."""

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.types import StringType

from governance.models import AccessEvent, Dataset
from tests.governance.iceberg_rest.engine import SIGNED, VENDED, Engine
from tests.support.credentials import READ
from tests.support.estate import refusal

ROWS = pa.table({"id": [1, 2], "tail": ["G-ABCD", "N123"]})


def connect(uri, engine, way=VENDED):
    headers = {"header.X-Iceberg-Access-Delegation": way}
    return RestCatalog("east", uri=uri, token=engine.token, warehouse="east", **headers)


@pytest.mark.slow
@pytest.mark.parametrize(("way", "other"), [(VENDED, SIGNED), (SIGNED, VENDED)])
def test_it_creates_appends_evolves_and_travels_in_time(estate, engine, uri, way, other):
    catalog = connect(uri, engine, way)
    catalog.create_namespace(("ops", "night shift"))
    name = ("ops", "night shift", "flight log")
    table = catalog.create_table(name, ROWS.schema)
    table.append(ROWS)
    first = table.current_snapshot().snapshot_id
    with table.update_schema() as evolving:
        evolving.add_column("gate", StringType())
    table.append(pa.table({"id": [3], "tail": ["D-EFGH"], "gate": ["B7"]}))
    table.delete("id = 1")
    with catalog.create_table_transaction("default.staged", ROWS.schema) as staged:
        staged.append(ROWS)

    action = {VENDED: "vend", SIGNED: "sign"}[way]
    assert set(AccessEvent.objects.values_list("action", "outcome")) == {(action, "granted")}
    reader = connect(uri, Engine.holding(estate, [READ], estate.east), other)
    seen = reader.load_table(name)
    assert sorted(seen.scan().to_arrow()["id"].to_pylist()) == [2, 3]
    assert seen.scan(snapshot_id=first).to_arrow().to_pydict() == ROWS.to_pydict()
    assert reader.load_table("default.staged").scan().to_arrow().num_rows == 2
    with pytest.raises(Exception, match=r"ACCESS_DENIED|Failed to sign request 403"):
        seen.append(ROWS)

    dataset = Dataset.objects.with_oracle().get(name="flight log")
    assert (dataset.sealed, dataset.caught_up, dataset.row_count) == (True, True, 2)
    assert [column["name"] for column in dataset.shape["columns"]] == ["id", "tail", "gate"]
    assert {row["gate"] for row in estate.read(dataset)} == {None, "B7"}


def test_it_shares_a_table_with_the_door_and_loses_it_to_a_purge_of_its_own(estate, engine, uri):
    dataset = estate.create()
    estate.append(dataset, [{"id": 7, "tail": "PH-BVA"}])
    secret = f"{estate.app.name}:{engine.token}"
    oauth = {"credential": secret, "oauth2-server-uri": f"{uri}/v1/oauth/tokens"}
    catalog = RestCatalog("east", uri=uri, **oauth)

    catalog.rename_table("default.flights", "default.legs")
    catalog.purge_table("default.legs")
    assert not catalog.table_exists("default.legs")
    assert estate.api().post(f"/objects/{dataset.id}/undrop").status_code == 200
    table = catalog.load_table("default.legs")
    assert table.scan().to_arrow().to_pylist() == [{"id": 7, "tail": "PH-BVA"}]

    # As Spark's PURGE does: it drops the table, and then deletes the files itself.
    [task] = table.scan().plan_files()
    catalog.drop_table("default.legs")
    table.io.delete(task.file.file_path)
    answer = estate.api().post(f"/objects/{dataset.id}/undrop")
    assert refusal(answer) == (409, "bytes-gone")
    assert task.file.file_path in answer.json()["detail"]
    assert not catalog.table_exists("default.legs")
