import json
from datetime import timedelta
from io import StringIO

import pytest
import time_machine
from django.core.management import CommandError, call_command
from django.utils import timezone

from governance.census import findings, runs
from governance.census.checks import CHECKS
from governance.datasets.commits import table_of
from governance.models import Census, Finding, Port
from governance.refusals import Forbidden, Invalid
from storage.catalog import open_catalog_as_admin
from storage.objects import open_store
from tests.support.estate import everything, refusal, source, sql
from tests.support.legacy import census, legacy_native, mirror_of, open_findings
from tests.support.queue import tick

ROWS = [{"id": 1, "tail": "a"}, {"id": 2, "tail": "b"}]
DRIFT = "UPDATE tenant_warehouses SET key_prefix = 'test/' || key_prefix WHERE workspace_id = %s"
FIX = "UPDATE tenant_warehouses SET key_prefix = replace(key_prefix, 'test/', '')"


def test_a_sound_estate_has_no_finding_and_a_census_changes_nothing(estate):
    estate.append(estate.create(), ROWS)
    mirror_of(estate, ROWS)
    before = everything()

    taken = census()

    assert (taken.state, taken.counts) == ("complete", dict.fromkeys(CHECKS, 0))
    assert everything() == before


def test_a_finding_is_kept_closed_and_reopened(estate):
    sql(DRIFT, estate.east.id)
    census()
    first = Finding.objects.get()
    assert (
        first.evidence["index"]["key_prefix"] == "test/" + first.evidence["catalog"]["key_prefix"]
    )

    census()
    again = Finding.objects.get()
    assert (again.id, again.first_seen) == (first.id, first.first_seen)
    assert again.last_seen > first.last_seen

    sql(FIX)
    census()
    assert Finding.objects.get().state == "closed"

    sql(DRIFT, estate.east.id)
    census()
    back = Finding.objects.get()
    assert (back.id, back.state, back.reopened, back.closed_at) == (first.id, "open", 1, None)


def test_an_acceptance_needs_an_owner_survives_a_census_and_expires(estate, queue):
    sql(DRIFT, estate.east.id)
    census()
    finding, until = Finding.objects.get(), timezone.now() + timedelta(days=1)
    with pytest.raises(Forbidden):
        findings.accept(finding, reason="known", until=until, actor=estate.operator)
    with pytest.raises(Invalid):
        findings.accept(finding, reason="known", until=timezone.now(), actor=estate.owner)

    findings.accept(finding, reason="known", until=until, actor=estate.owner)
    census()
    assert Finding.objects.get().state == "accepted"

    with time_machine.travel(until):
        tick()
    assert Finding.objects.get().state == "open"


def test_warehouses_are_held_against_the_registry(estate):
    catalog = open_catalog_as_admin()
    catalog.create_warehouse("stray", "stray/")
    catalog.revoke(estate.west.registry.warehouse_id, "carbon")

    assert open_findings() == {("unregistered-warehouse", "stray"), ("ungranted-warehouse", "west")}
    assert "no grant" in Finding.objects.get(kind="ungranted-warehouse").summary


def test_divergence_is_seen_in_both_directions_and_not_in_a_mirror(estate):
    legacy_native(estate, ROWS, [], name="sealed")
    mirror_of(estate, ROWS, name="mirror")
    unsealed, tableless = mirror_of(estate, [], name="unsealed"), estate.create("tableless")
    sql("UPDATE datasets SET storage_backend = 'iceberg' WHERE id = %s", unsealed.id)
    open_catalog_as_admin().drop_table(tableless.binding.ref, purge=True)

    assert open_findings() == {
        ("substrate-divergence", name) for name in ("sealed", "unsealed", "tableless")
    } | {("missing-table", "tableless")}


def test_a_native_is_exposed_where_a_port_fails_any_of_the_three_tests(estate):
    native = estate.create()
    Port.objects.bulk_create(
        [Port(name="on"), Port(name="off"), Port(name="new", column_share=100)]
    )
    sql("INSERT INTO lakehouse_read_flags (port, mode) VALUES ('on', 'iceberg')")
    assert open_findings() == {("exposed-pair", "flights → off")}
    assert Census.objects.get().figures["latent_pairs"] == 1

    written = estate.append(native, ROWS)
    sql("DELETE FROM iceberg_sync_log WHERE transaction_id = %s", written.transaction_id)
    assert {name for _, name in open_findings()} == {"flights → off", "flights → on"}


@pytest.mark.parametrize(
    ("left", "kind"),
    [
        (ROWS[:1], "leftover-rows"),
        ([{"id": 1, "tail": "changed"}], "stranded-rows"),
        ([{"id": 3, "tail": "c"}], "stranded-rows"),
        ([ROWS[0], ROWS[0]], "stranded-rows"),
        ([{"id": "private"}], "stranded-rows"),
    ],
)
def test_rows_left_in_postgres_are_leftover_only_if_all_are_equal(estate, left, kind):
    legacy_native(estate, ROWS, left)

    assert {found for found, _ in open_findings()} == {kind, "substrate-divergence"}
    assert "private" not in str(list(Finding.objects.values()))


@pytest.mark.parametrize(
    "tampering",
    [
        """UPDATE dataset_rows SET data = data || '{"tail": "x"}' WHERE data ->> 'id' = '1'""",
        """UPDATE dataset_rows SET data = data - 'tail'""",
        "DELETE FROM dataset_rows WHERE data ->> 'id' = '1'",
    ],
)
def test_a_row_changed_behind_the_log_is_a_mismatch(estate, tampering):
    mirror_of(estate, ROWS)
    sql(tampering)

    assert open_findings() == {("mirror-mismatch", "mirror")}


def test_a_mirror_that_lags_is_no_mismatch_until_its_sync_is_stuck(estate):
    mirror = mirror_of(estate, ROWS)
    written = estate.append(mirror, [{"id": 3}])
    mirror.syncs.create(transaction_id=written.transaction_id, status="pending")
    assert open_findings() == set()

    with time_machine.travel(timezone.now() + timedelta(hours=2)):
        assert open_findings() == {("stuck-sync", "mirror")}


def test_identity_is_checked_against_the_table_not_the_log(estate):
    mirror_of(estate, [ROWS[0], ROWS[0]])

    assert ("missing-identity", "mirror") in open_findings()
    assert "claims otherwise" in Finding.objects.get(kind="missing-identity").summary


@pytest.mark.slow
def test_one_unreadable_table_is_unknown_and_its_finding_stays_open(estate):
    mirrors = [mirror_of(estate, ROWS, name=name) for name in "abc"]
    for mirror in mirrors:
        table_of(mirror).append(source([{"id": 9}])(table_of(mirror).shape), {})
    census()
    sql("UPDATE iceberg_sync_log SET status = 'failed' WHERE dataset_id = %s", mirrors[0].id)
    open_store().delete_prefix(f"{mirrors[1].binding.location}/data/")
    sql("DELETE FROM governance_rowcheck")

    taken = census()

    assert (taken.state, taken.counts["mirror-mismatch"]) == ("partial", None)
    assert {unknown["subject"] for unknown in taken.unknowns} == {"b"}
    assert dict(Finding.objects.filter(kind="mirror-mismatch").values_list("subject", "state")) == {
        "a": "closed",
        "b": "open",
        "c": "open",
    }


def test_with_the_store_down_the_census_is_partial_and_names_the_plane(estate, store_outage):
    legacy_native(estate, ROWS, [{"id": 3}])
    census()

    with store_outage():
        taken = census()

    assert (taken.state, taken.counts["stranded-rows"]) == ("partial", None)
    assert {unknown["plane"] for unknown in taken.unknowns} == {"bucket"}
    assert Finding.objects.get(kind="stranded-rows").state == "open"


class TestRunning:
    def test_the_tick_runs_a_census_only_when_one_is_due(self, estate, queue):
        for _ in range(2):
            tick()
            queue.drain()
        assert list(Census.objects.values_list("trigger", "state")) == [("schedule", "complete")]

        with time_machine.travel(timezone.now() + timedelta(minutes=16)):
            tick()
            queue.drain()
        assert Census.objects.count() == 2

    @pytest.mark.parametrize(("attempts", "state"), [(1, "complete"), (3, "failed")])
    def test_a_census_whose_worker_died_is_tried_again(self, estate, queue, attempts, state):
        runs.queue("request", estate.owner, send=False)
        Census.objects.update(state="running", attempts=attempts)

        tick()
        queue.drain()

        assert Census.objects.get().state == state

    def test_the_api_queues_one_for_the_worker(self, estate, worker):
        sql(DRIFT, estate.east.id)
        api = estate.api(estate.operator)

        response = api.post("/censuses")

        assert response.status_code == 202
        path = f"/censuses/{response.json()['id']}"
        worker.wait_until(lambda: api.get(path).json()["state"] == "complete")
        assert api.get("/findings", kind="prefix-drift", state="open").json()["count"] == 1
        assert estate.api().get("/findings", workspace="east").json()["count"] == 1
        assert estate.api(estate.west_app).get("/findings").json()["count"] == 0
        assert refusal(estate.api(estate.viewer).post("/censuses")) == (403, "forbidden")

    def test_the_command_prints_json_and_fails_on_a_severity(self, estate):
        sql(DRIFT, estate.east.id)
        printed = StringIO()

        call_command("census", "--json", "--fail-on=critical", stdout=printed)

        assert json.loads(printed.getvalue())["findings"][0]["kind"] == "prefix-drift"
        with pytest.raises(CommandError, match="high or worse: 1"):
            call_command("census", "--fail-on=high", stdout=StringIO())
