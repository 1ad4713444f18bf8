"""From a first look at somebody else's database to P1 and back."""

from html import unescape

import pytest
from django.core.management import CommandError
from django.test import Client

from governance.census import runs
from governance.datasets.drops import sweep_drops
from governance.datasets.tenants import create_tenant
from governance.decisions.approval import approve
from governance.door.mirror.sync import sync
from governance.estate.attach.introspection import address_of
from governance.estate.attach.report import check
from governance.models import AccessEvent, Binding, Dataset, Finding, Installation
from governance.refusals import GuardFailed, Observing
from storage.catalog import open_catalog, open_catalog_as_admin
from storage.objects import open_store
from storage.tables.files import file_io
from tests.support.attached import (
    MAPPING,
    OLD_NAMESPACE,
    PASSWORD,
    SEALED,
    TENANT,
    carbon,
    run,
    url,
)
from tests.support.estate import COLUMNS, refusal
from tests.support.legacy import census, decide, open_findings, proposal, undo
from tests.support.queue import tick
from tests.support.servers import postgres

ROWS = [{"id": 1, "tail": "N1"}, {"id": 2, "tail": "N2"}]
FAULTS = {
    ("substrate-divergence", "jets"),
    ("substrate-divergence", "gliders"),
    ("stranded-rows", "gliders"),
    ("mirror-mismatch", "drifted"),
    ("stuck-sync", "stuck"),
    ("prefix-drift", TENANT),
}

pytestmark = pytest.mark.slow


@pytest.fixture
def ids(owner):
    ids = {
        "jets": owner.dataset("jets", seal=SEALED),
        "gliders": owner.dataset("gliders", [{"id": 9, "tail": "lost"}], seal=SEALED),
        # Carbon's own mark means nothing where the owner's is elsewhere.
        "routes": owner.dataset("routes", ROWS, seal={"sink": "iceberg_native"}),
        "drifted": owner.dataset("drifted", ROWS[:1], meta={"lake": {"table": "x.y.opaque"}}),
        "stuck": owner.dataset("stuck", ROWS, sync="running", columns={"shape": "polygon"}),
    }
    owner.table(f"datasets.t_{ids['jets'].hex}", ROWS)
    owner.table(f"{OLD_NAMESPACE}.jets", ROWS[:1])  # An older copy, under a later template.
    owner.table(f"{OLD_NAMESPACE}.gliders", ROWS)
    owner.table(f"datasets.t_{ids['routes'].hex}", ROWS)
    owner.table("x.y.opaque", ROWS)
    own = owner.catalog.create_warehouse("acme", "prod/acme/")
    owner.catalog.grant(own.id, "carbon")
    owner.sql(
        "INSERT INTO tenant_warehouses SELECT id, %s, 'acme', 'test/acme/' FROM tenants", own.id
    )
    return ids


def catalog_and_bucket():
    store = open_store()
    tables = ("catalog_warehouse", "catalog_grant", "catalog_table")
    rows = [run("carbon", f"SELECT t::text FROM carbon.{name} t ORDER BY 1") for name in tables]
    return rows, list(store.list(store.location("")))


def faults():
    found = open_findings()
    kinds = {kind for kind, _ in FAULTS} | {"missing-table", "missing-identity"}
    return {(kind, subject) for kind, subject in found if kind in kinds}


def test_an_observer_takes_a_true_census_and_changes_nothing(owner, ids):
    before = owner.dump(), catalog_and_bucket()
    assert "found their Iceberg table: 4 of 4" in owner.observe()
    estate = owner.staff()
    api = estate.api()

    assert Installation.current_phase() == "before-P0"
    assert faults() == FAULTS
    assert census().state == "complete"
    counts = census().counts
    assert (counts["exposed-pair"], counts["unlinked-table"]) == (2, 1)
    assert Dataset.objects.get(name="stuck").shape is None
    for name in ("jets", "routes"):
        assert api.get(f"/objects/{ids[name]}/rows").json()["rows"] == ROWS
    assert refusal(api.get(f"/objects/{ids['stuck']}/rows")) == (409, "no-rows")
    credentials = f"/objects/{ids['jets']}/credentials"
    assert api.post(credentials, {"privilege": "TABLE_READ_DATA"}).json()["session_token"]
    assert AccessEvent.objects.get().outcome == "granted"
    console = Client()
    console.force_login(estate.owner)
    pages = ["/", "/datasets/", f"/datasets/{ids['stuck']}/", "/tenants/", "/phases/", "/drift/"]
    for page in pages:
        assert "Attached in observe mode" in console.get(page, follow=True).text, page

    birth = {"workspace": TENANT, "name": "new", "columns": COLUMNS, "storage_backend": "postgres"}
    prefix = api.client.get("/iceberg/v1/config", {"warehouse": TENANT}).json()["overrides"][
        "prefix"
    ]
    jets = f"/iceberg/v1/{prefix}/namespaces/base/tables/jets"
    delegated = {"X-Iceberg-Access-Delegation": "vended-credentials"}
    loaded = api.client.get(jets, headers=delegated)
    assert loaded.status_code == 200, loaded.text
    commit = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}
    for answer in (
        api.post("/objects", birth),
        api.post("/objects", birth | {"storage_backend": "iceberg"}),
        api.post(f"/objects/{ids['jets']}/rows", {"rows": [{"id": 3}]}),
        api.post(f"/objects/{ids['routes']}/rows", {"rows": [{"id": 3}]}),
        api.post(credentials, {"privilege": "TABLE_WRITE_DATA"}),
        api.client.post(jets, commit, "application/json"),
        api.client.delete(jets),
    ):
        assert (answer.status_code, "observe mode" in answer.text) == (403, True), answer.text

    p0 = proposal(estate, "set-phase", phase="P0", writer_copes=True)
    assert "backend_is_known" in p0.guards[0]["detail"]
    store, ref = open_store(), Binding.objects.get(dataset=ids["jets"]).ref
    for write in (
        lambda: approve(p0, actor=estate.owner),
        lambda: create_tenant("more", "More", actor=estate.owner),
        lambda: Dataset.objects.update(name="same"),
        lambda: sync(ids["routes"]),
        sweep_drops,
        lambda: open_catalog().drop_table(ref, purge=True),
        lambda: open_catalog_as_admin().grant(ref.warehouse_id, "anyone"),
        lambda: store.put(store.location("stray"), b""),
        lambda: store.delete_prefix(store.location("warehouse/")),
        lambda: file_io().new_output(store.location("stray")),
    ):
        with pytest.raises(Observing):
            write()
    tick()
    assert (owner.dump(), catalog_and_bucket()) == before
    assert PASSWORD not in postgres.log.read_text()

    # Their application goes on.
    late = owner.dataset("late", seal=SEALED)
    with pytest.MonkeyPatch.context() as another_process:
        another_process.setattr("storage.interlock._refusal", None)
        table = owner.table(f"datasets.t_{late.hex}", ROWS)
    assert faults() == FAULTS | {("substrate-divergence", "late")}
    assert Binding.objects.get(dataset=late).table_uuid == table.uuid


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("ALTER ROLE carbon_observer PASSWORD 'rotated'", "password authentication failed"),
        ("REVOKE SELECT ON data_sets FROM carbon_observer", "permission denied for table"),
        ("ALTER TABLE data_sets RENAME title TO label", 'column "title" does not exist'),
    ],
)
def test_an_observer_that_is_cut_off_says_why_and_closes_nothing(owner, ids, change, cause):
    owner.observe()
    estate = owner.staff()
    census()
    seen = set(Finding.objects.values_list("id", "state"))
    console = Client()
    console.force_login(estate.owner)

    owner.sql(change)
    owner.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE usename = 'carbon_observer'"
    )

    failed = runs.queue("request", estate.owner, send=False)
    runs.run_censuses()
    failed.refresh_from_db()
    answer, page = estate.api().get("/objects"), console.get("/datasets/")
    assert (failed.state, page.status_code) == ("failed", 503)
    assert refusal(answer) == (503, "estate-unreachable")
    for said in (failed.error, answer.json()["detail"], unescape(page.text)):
        assert cause in said
        assert "attach it again" in said
        assert PASSWORD not in said
        assert str(postgres.port) not in said
    assert set(Finding.objects.values_list("id", "state")) == seen
    for path in ("/", f"/censuses/{failed.id}/"):
        assert cause in unescape(console.get(path).text), path


def test_governing_goes_on_from_the_observer_and_alters_no_table(owner, ids):
    owner.observe()
    estate = owner.staff()
    census()
    seen = set(Finding.objects.values_list("id", "first_seen"))
    owner.admit_governor()
    schema_only = ("--schema-only", "--exclude-schema=carbon")
    before = owner.dump(*schema_only), catalog_and_bucket()
    with pytest.raises(CommandError, match=r"did not make \(app.dataset_rows.*estate check"):
        carbon("migrate", "--skip-checks")

    owner.attach("govern", "--history", url("carbon_own", "observer"))
    carbon("migrate", "--skip-checks")
    assert carbon("setup") == ""  # The observer's owners came along.
    assert faults() == FAULTS
    assert set(Finding.objects.values_list("id", "first_seen")) == seen
    assert (owner.dump(*schema_only), catalog_and_bucket()) == before

    with pytest.raises(GuardFailed, match="backend_is_known"):
        decide(estate, "set-phase", phase="P0", writer_copes=True)
    [widen] = check(address_of(owner.observer_url), MAPPING).sql["admit_iceberg"]
    owner.sql(widen)
    widened = owner.dump(*schema_only)
    their_rows = "SELECT d::text FROM data_sets d ORDER BY title"
    rows = owner.sql(their_rows)
    with pytest.raises(GuardFailed, match="writer_copes"):
        decide(estate, "set-phase", phase="P0")
    p0 = decide(estate, "set-phase", phase="P0", writer_copes=True)
    p1 = decide(estate, "set-phase", phase="P1")
    assert owner.sql("SELECT title, backend FROM data_sets WHERE backend <> 'pg'") == [
        ("jets", "iceberg")  # The other native has a stranded row, and is held.
    ]
    assert faults() == FAULTS - {("substrate-divergence", "jets")}

    undo(estate, p1)
    undo(estate, p0)
    assert Installation.current_phase() == "before-P0"
    assert owner.sql(their_rows) == rows
    assert owner.dump(*schema_only) == widened
