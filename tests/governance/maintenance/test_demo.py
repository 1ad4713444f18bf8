import pytest
from pyiceberg.table import StaticTable

from governance import tasks
from governance.datasets.commits import table_of
from governance.gate.layout import undeclared
from governance.models import Dataset, Finding
from storage.catalog import open_catalog_as_admin
from storage.objects import open_store
from tests.support.demo import take_census

FIXED_HERE = (
    *("prefix-drift", "ungranted-warehouse", "unregistered-warehouse", "misplaced-table"),
    *("unlinked-table", "undeclared-layout", "undeclared-retention"),
)

pytestmark = pytest.mark.exhaustive


def tables():
    return Dataset.objects.with_related().filter(binding__isnull=False).order_by("id")


def history(file, properties):
    table = StaticTable.from_metadata(file, properties)
    ids = [each.snapshot_id for each in table.snapshots()]
    return {each: table.scan(snapshot_id=each).to_arrow() for each in ids}


def vended(api, dataset):
    asked = {"privilege": "TABLE_READ_DATA"}
    credential = api.post(f"/objects/{dataset.id}/credentials", asked).json()
    assert credential["prefix"].startswith("s3://lakehouse/prod/")
    names = ("access_key_id", "secret_access_key", "session_token", "endpoint", "region")
    return {f"s3.{name.replace('_', '-')}": credential[name] for name in names}


def test_the_demos_storage_is_fixed_and_reads_the_same(demo):
    operator, owner = demo.api("operator"), demo.api("owner")

    def propose(kind, **params):
        return operator.post(
            "/decisions", {"kind": kind, "params": params, "reason": "Fix."}
        ).json()

    def decide(kind, **params):
        path = f"/decisions/{propose(kind, **params)['id']}"
        answer = owner.post(f"{path}/approve")
        assert answer.status_code == 200, answer.json()
        while (decision := owner.get(path).json())["state"] == "applying":
            tasks.carry_out_decision(decision["id"])  # One turn.
        assert decision["state"] == "applied", decision["note"]
        return decision

    refused = propose("dedicate-storage", workspace="aerodata")
    assert [guard["passed"] for guard in refused["guards"]] == [False, False, False, True]
    assert len(refused["guards"][0]["obstacles"]) == refused["preview"]["figures"]["denied"] == 112
    assert owner.post(f"/decisions/{refused['id']}/approve").json()["code"] == "guard-failed"

    before = [table_of(each).loaded.metadata_location for each in tables()]
    for tenant in ("aerodata", "borealis", "cobalt", "dunmore"):
        decide("repair-registry", workspace=tenant)
    assert decide("relocate-tenant", workspace="aerodata")["outcome"]["moved"] == 112
    decide("dedicate-storage", workspace="aerodata")

    app, root = demo.api("aerodata-app"), open_store().file_io_properties()
    for dataset, old in zip(tables(), before, strict=True):
        if dataset.name != "runway_inspections":  # Engines are refused a mirror that lags.
            new = table_of(dataset).loaded.metadata_location
            assert history(new, vended(app, dataset)) == history(old, root) != {}

    assert decide("adopt-table", workspace="aerodata", warehouse="lakehouse")["outcome"] == {
        "adopted": 62,
        "moved": 62,
    }
    catalog = open_catalog_as_admin()
    for tenant in ("aerodata", "borealis", "cobalt", "dunmore"):
        name = f"carbon-test-w-{demo.workspace(tenant).id.hex}"
        if tenant in ("aerodata", "borealis"):
            decide("adopt-table", workspace=tenant, warehouse=name)
        decide("retire-warehouse", warehouse=name)
    decide("declare-policy")

    assert take_census().state == "complete"
    assert not Finding.objects.filter(state="open", kind__in=FIXED_HERE).exists()
    assert Finding.objects.filter(state="open", kind="orphan-object").count() <= 4
    live = [table for each in catalog.warehouses() for table in catalog.tables(each.id)]
    assert {each.location for each in live} == {each.binding.location for each in tables()}
    assert len(live) == 188
    assert not any(map(undeclared, live))
