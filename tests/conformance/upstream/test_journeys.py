"""Carbon as its users meet it, with Apache Iceberg's RESTCatalogServer behind it."""

import json

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog.rest import RestCatalog

from governance.datasets.tenants import create_tenant
from governance.models import Binding, TenantWarehouse
from governance.refusals import Invalid
from storage.catalog.config import Upstream, named_warehouse
from tests.conformance.tenants import make_tenant
from tests.storage.catalog.examples import files
from tests.support import legacy
from tests.support.estate import COLUMNS
from tests.support.servers import minio
from tests.support.stack import running


def names_in(url, *namespace):
    """As the outside catalog itself tells it."""
    catalog = RestCatalog("outside", uri=url)
    listed = catalog.list_tables(namespace) if namespace in catalog.list_namespaces() else []
    return [name for *_, name in listed]


def test_a_table_lives_its_whole_life_in_the_outside_catalog(outside, tmp_path):
    settings = {"CARBON_CATALOG_URL": outside, "CARBON_CATALOG_WAREHOUSES": "lakehouse=warehouse/"}
    settings |= {"CARBON_CATALOG_SECONDS": "120", **minio.settings}
    with running(tmp_path / "home", **settings) as stack:
        tenant = make_tenant(stack, "acme", dedicated=False)

        def api(method, path, body=None):
            headers = {"Authorization": f"Bearer {tenant.token}"}
            answer = requests.request(
                method, f"{stack.url}/api/v1{path}", json=body, headers=headers
            )
            assert answer.ok, answer.text
            return answer.json()

        def ids():
            return sorted(row["id"] for row in api("GET", f"{path}/rows")["rows"])

        birth = {"workspace": "acme", "name": "flights", "columns": COLUMNS, "identity": ["id"]}
        path = f"/objects/{api('POST', '/objects', birth)['id']}"
        api("POST", f"{path}/rows", {"rows": [{"id": 1, "tail": "N1"}]})
        [opaque] = names_in(outside, "datasets")

        carbon = RestCatalog("carbon", uri=tenant.uri, warehouse="acme", token=tenant.token)
        flights = carbon.load_table("default.flights")
        second = pa.Table.from_pylist([{"id": 2, "tail": "N2"}], flights.schema().as_arrow())
        flights.append(second)
        assert sorted(flights.scan().to_arrow()["id"].to_pylist()) == ids() == [1, 2]

        api("DELETE", path)
        assert names_in(outside, "datasets") == []
        api("POST", f"{path}/undrop", {})
        assert (names_in(outside, "datasets"), ids()) == ([opaque], [1, 2])

        with carbon.create_table_transaction("default.staged", second.schema) as creating:
            creating.append(second)
        assert carbon.load_table("default.staged").scan().to_arrow().num_rows == 1

        stray = f"s3://{minio.bucket}/warehouse/stray"
        direct = {"name": "stray", "location": stray, "schema": {"type": "struct", "fields": []}}
        assert requests.post(f"{outside}/v1/namespaces/datasets/tables", json=direct).ok
        done = stack.carbon("census", "--json")
        census = json.loads(done.stdout)
        assert census["state"] == "complete", done.stdout
        owner = {"Authorization": f"Bearer {stack.local['logins']['owner']['token']}"}
        found = requests.get(f"{stack.url}/api/v1/findings?state=open", headers=owner).json()
        assert {each["kind"] for each in found["results"]} == {
            "unlinked-table",
            "undeclared-layout",
            "undeclared-retention",
        }


def test_a_warehouse_is_re_registered_outside_and_back(outside, estate, queue, settings):
    flights, row = estate.create(), TenantWarehouse.objects.get(workspace=estate.east)
    estate.append(flights, [{"id": 1}])
    warehouses, before = (named_warehouse("east", row.key_prefix),), files()
    settings.CATALOGS = (Upstream(outside, warehouses=warehouses, seconds=120), None)

    decision = legacy.decide(estate, "reregister-warehouse", warehouse=row.warehouse_name)
    queue.drain()

    assert (names_in(outside, "datasets"), files()) == ([Binding.objects.get().name], before)
    estate.append(flights, [{"id": 2}])
    assert legacy.census().state == "complete"
    with pytest.raises(Invalid, match="cannot create a warehouse"):
        create_tenant("north", "North", actor=estate.owner)

    legacy.undo(estate, decision)
    queue.drain()

    settings.CATALOGS = (None,)
    assert names_in(outside, "datasets") == []
    assert sorted(each["id"] for each in estate.read(flights)) == [1, 2]
