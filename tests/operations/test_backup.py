"""Back up, destroy, restore."""

import stat
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db import connections
from django.utils import timezone

from governance.census.table_files import read_metadata
from governance.datasets.drops import drop_object, undrop_object
from governance.decisions.approval import approve
from governance.maintenance import retention_runs as retention
from governance.models import AuditRecord, Finding, Restore, RetentionRun
from governance.refusals import GuardFailed
from storage.catalog import TableChange, open_catalog
from storage.errors import NoSuchObject
from tests.admin.factories import client_of, says
from tests.governance.iceberg_rest.engine import age, files
from tests.support.attached import carbon, run
from tests.support.cleanup import put
from tests.support.estate import everything, sql
from tests.support.legacy import census, decide, legacy_native, mirror_of, proposal
from tests.support.queue import tick
from tests.support.servers import postgres

pytestmark = pytest.mark.slow

ROWS = [{"id": 1, "tail": "ñandú"}, {"id": 2, "tail": None}]


def connect_to(database):
    for connection in connections.all():
        connection.close()
        connection.close_pool()
        connection.settings_dict["NAME"] = database


def destroy():
    connect_to("doomed")
    run("postgres", "DROP DATABASE doomed WITH (FORCE)")
    run("postgres", "CREATE DATABASE doomed")


@pytest.fixture
def backup(estate, settings, tmp_path):
    """Where a backup goes. Carbon runs on a copy of its database, which can be destroyed."""
    connect_to("doomed")
    try:
        # A template can have no session, and an earlier test's thread may have left one.
        sessions = "FROM pg_stat_activity WHERE datname = 'carbon'"
        run("postgres", f"SELECT pg_terminate_backend(pid) {sessions}")
        run("postgres", "CREATE DATABASE doomed TEMPLATE carbon")
        settings.DATABASE_URL = postgres.url("doomed")
        yield str(tmp_path / "carbon.dump")
    finally:
        connect_to("carbon")
        run("postgres", "DROP DATABASE IF EXISTS doomed WITH (FORCE)")


def findings():
    return set(Finding.objects.exclude(state="closed").values_list("id", "kind", "summary"))


def test_after_a_restore_rows_read_the_same_and_the_census_is_as_before(estate, backup, tmp_path):
    datasets = [estate.create("lake"), estate.create("rows", storage_backend="postgres")]
    for dataset in datasets:
        estate.append(dataset, ROWS)
    datasets += [mirror_of(estate, ROWS), legacy_native(estate, ROWS, [{"id": 9}])]
    put("warehouse/litter")
    api, before = estate.api(), census()
    rows, found, planes = [estate.read(each) for each in datasets], findings(), everything()
    assert rows[0] == rows[1] == rows[2] == ROWS
    assert len(found) >= 3

    carbon("backup", backup)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600]
    destroy()
    carbon("restore", backup)

    [(records,)] = planes["database"]["governance_auditrecord"]
    planes["database"]["governance_auditrecord"] = [(records + 1,)]
    assert everything() == planes
    assert [estate.read(each) for each in datasets] == rows
    assert api.get(f"/objects/{datasets[0].id}/rows").json()["rows"] == ROWS
    after = census()
    before.figures["storage"]["listed_at"] = after.figures["storage"]["listed_at"]
    assert (after.state, after.counts, after.figures) == ("complete", before.counts, before.figures)
    assert findings() == found
    estate.append(datasets[0], [{"id": 3}])
    estate.append(datasets[1], [{"id": 3}])
    with pytest.raises(Exception, match="append-only"):
        sql("DELETE FROM access_events")


def test_when_the_bucket_has_moved_on_nothing_is_deleted_until_an_owner_settles(estate, backup):
    grown, dropped = estate.create("grown"), estate.create("dropped")
    for dataset in (grown, dropped):
        estate.append(dataset, ROWS)
    drop_object(dropped.id, purge=True, actor=estate.app)
    called_off = proposal(estate, "set-role", person="viewer", role="owner")
    approve(called_off, at=timezone.now() + timedelta(1), actor=estate.owner)
    RetentionRun.objects.create(
        started_at=timezone.now() - timedelta(1), finished_at=timezone.now()
    )
    session = client_of(estate.owner)
    census()
    carbon("backup", backup)

    estate.append(grown, [{"id": 3}])
    estate.append(estate.create("born_later"), ROWS)
    undrop_object(dropped.id, actor=estate.app)
    bucket = everything()["bucket"]
    destroy()
    carbon("restore", backup)

    assert estate.read(grown) == ROWS
    called_off.refresh_from_db()
    assert (called_off.state, session.get("/").status_code) == ("cancelled", 302)
    assert "The database came from a backup" in says(client_of(estate.viewer).get("/"))
    with pytest.raises(GuardFailed, match="Run a census"):
        decide(estate, "settle-restore")

    assert census().counts["orphan-object"] > 0
    with pytest.raises(GuardFailed, match="came from a backup"):
        decide(estate, "purge", grace_hours=0)
    age(days=8)
    tick()
    retention.run_if_due()
    assert everything()["bucket"] == bucket
    assert RetentionRun.objects.count() == 1

    decide(estate, "settle-restore")
    assert all(guard["passed"] for guard in proposal(estate, "purge", grace_hours=0).guards)
    tick()
    retention.run_if_due()
    assert not files(dropped.binding.location)
    assert RetentionRun.objects.count() == 2
    assert AuditRecord.objects.filter(action__in=["restored", "settled"]).count() == 2


def test_a_restore_writes_again_the_metadata_file_that_later_commits_deleted(estate, backup):
    estate.append(dataset := estate.create(), ROWS)
    short_log = {"write.metadata.previous-versions-max": "1"}
    update = {"action": "set-properties", "updates": short_log}
    [backed_up] = open_catalog().commit([TableChange(dataset.binding.ref, [], [update])])
    carbon("backup", backup)
    for n in range(3):
        estate.append(dataset, [{"id": 10 + n}])
    with pytest.raises(NoSuchObject):
        read_metadata(backed_up.metadata_location)
    destroy()
    carbon("restore", backup)

    assert read_metadata(backed_up.metadata_location) == backed_up.metadata
    assert estate.read(dataset) == ROWS
    census()
    assert "missing-table" not in {kind for _, kind, _ in findings()}


def test_nothing_is_overwritten_and_a_damaged_backup_restores_nothing(backup, tmp_path):
    carbon("backup", backup)
    whole = (tmp_path / "carbon.dump").read_bytes()
    with pytest.raises(CommandError, match="never replaces"):
        carbon("backup", backup)
    with pytest.raises(CommandError, match="No such file or directory"):
        carbon("backup", str(tmp_path / "nowhere" / "carbon.dump"))
    with pytest.raises(CommandError, match="not empty"):
        carbon("restore", backup)
    assert not Restore.objects.exists()
    carbon("restore", "--already-loaded")
    assert Restore.objects.unsettled().exists()

    destroy()
    for damaged in (b"not a backup", whole[:-200]):
        (tmp_path / "carbon.dump").write_bytes(damaged)
        with pytest.raises(CommandError, match="nothing was changed"):
            carbon("restore", backup)
        assert connections["default"].introspection.table_names() == []
