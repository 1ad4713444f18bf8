"""An acceptance covers what its owner saw, and no more."""

from datetime import timedelta
from importlib import import_module
from random import Random

import pytest
from django.apps import apps
from django.utils import timezone

from governance.census import counters, findings, grouping, parts, runs
from governance.census.changes import diff
from governance.datasets.drops import drop_object, sweep_drops
from governance.models import Finding
from storage.objects import open_store
from tests.admin.factories import client_of, url
from tests.governance.iceberg_rest.engine import age, files
from tests.support.cleanup import finish, put
from tests.support.estate import refusal, sql
from tests.support.legacy import census, decide, legacy_native, open_findings
from tests.support.threads import apart


@pytest.fixture
def few(monkeypatch):
    """Over three objects are one finding."""
    for module in (counters, grouping):
        monkeypatch.setattr(module, "MAX_NAMED", 3)


def accept_all(estate):
    until = timezone.now() + timedelta(days=30)
    for finding in Finding.objects.filter(state="open"):
        findings.accept(finding, reason="Wanted.", until=until, actor=estate.owner)


def backups(count, folder="backups"):
    return {put(f"{folder}/{number}") for number in range(count)}


def purge(estate, **params):
    decision = finish(decide(estate, "purge", grace_hours=0, **params))
    return set(
        decision.purged_objects.filter(state="quarantined").values_list("location", flat=True)
    )


def states():
    return sorted(Finding.objects.exclude(state="closed").values_list("state", flat=True))


@pytest.mark.slow
@pytest.mark.parametrize("count", [100, 101], ids=["named", "as one finding"])
def test_one_more_orphan_is_purged_without_those_that_were_accepted(estate, count):
    wanted = backups(count)
    census()
    accept_all(estate)
    extra = put("backups/extra")

    assert open_findings() == {("orphan-object", "backups/extra")}
    assert purge(estate, findings=[Finding.objects.get(state="open").id]) == {extra}
    assert files(open_store().location("backups")) == wanted
    assert (open_findings(), census().counts["orphan-object"]) == (set(), count)


def test_old_files_that_become_orphans_do_not_join_an_accepted_group(estate, few):
    dataset = estate.create()
    estate.append(dataset, [{"id": 1}])
    dropped = files(dataset.binding.location)
    backups(4, f"{estate.east.registry.key_prefix}backups")
    census()
    accept_all(estate)
    drop_object(dataset.id, purge=False, actor=estate.app)
    age(days=8)
    sweep_drops()
    census()

    assert states() == ["accepted", "open"]
    assert purge(estate) == dropped


@pytest.mark.parametrize("seed", range(3))
def test_a_purge_takes_all_that_was_not_accepted_and_nothing_else(estate, few, monkeypatch, seed):
    monkeypatch.setattr(parts, "OBJECTS_IN_A_PART", 7)
    random, accepted, loose = Random(seed), set(), set()
    for last in (False, False, True):
        for _ in range(random.randrange(1, 8)):
            written = put(f"loose/{random.randrange(20)}", random.randbytes(4))
            accepted.discard(written)
            loose.add(written)
        assert census().counts["orphan-object"] == len(loose)
        if not last:
            accept_all(estate)
            accepted = set(loose)

    assert purge(estate) == loose - accepted


@pytest.mark.parametrize("count", [3, 4])
def test_an_acceptance_given_while_a_census_runs_stands(estate, few, count):
    backups(count)
    census()
    extra = put("backups/extra")
    taken = runs.queue("request", estate.owner, send=False)
    while not taken.parts.filter(scope="prefix", result__isnull=False).exists():
        runs.run_step()
    accept_all(estate)
    runs.run_censuses()
    census()

    assert purge(estate) == {extra}


def test_an_acceptance_given_after_a_purge_chose_its_objects_stands(estate, monkeypatch):
    wanted = backups(2)
    census()
    copy = open_store().copy

    def copy_and_accept(*args):
        copy(*args)
        apart(accept_all, estate).result()

    monkeypatch.setattr(open_store(), "copy", copy_and_accept)

    assert purge(estate) == set()
    assert files(open_store().location("")) == wanted


@pytest.mark.usefixtures("impatient")
def test_an_accepted_file_is_not_purged_with_the_folder_that_its_table_left(estate):
    sql("UPDATE tenant_warehouses SET dedicated_storage = false")
    old = estate.create().binding.location
    wanted = put(f"{old}/notes.txt")
    census()
    accept_all(estate)
    finish(decide(estate, "relocate-tenant", workspace="east"))
    age(minutes=16)
    sweep_drops()
    census()

    assert purge(estate, what="former-locations")
    assert files(old) == {wanted}


@pytest.mark.slow
def test_a_loss_that_grows_or_changes_is_open_again(estate):
    store, dataset = open_store(), estate.create()
    for number in range(4):
        estate.append(dataset, [{"id": number}])
    first, second, *others = sorted(files(f"{dataset.binding.location}/data"))
    before = census()

    def state_after(*, losing=(), restoring=()):
        accept_all(estate)
        store.delete(losing)
        for each in restoring:
            put(each)
        census()
        return Finding.objects.get().state

    assert state_after(losing=[first]) == "open"
    estate.append(dataset, [{"id": 4}])
    assert state_after() == "accepted"
    assert state_after(losing=[second], restoring=[first]) == "open"
    assert state_after(losing=[first, *others]) == "open"
    assert state_after(restoring=others) == "accepted"
    assert diff(before, census()).opened == [Finding.objects.get()]


@pytest.mark.slow
def test_more_stranded_rows_are_open_again_and_a_write_to_the_table_is_not(estate):
    dataset = legacy_native(estate, [{"id": 1}], [{"id": 2}])
    census()
    accept_all(estate)
    estate.append(dataset, [{"id": 5}])
    assert open_findings() == set()

    sql("""INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, '{"id": 3}')""", dataset.id)
    assert open_findings() == {("stranded-rows", "native")}


def test_a_finding_that_changed_since_it_was_read_is_not_accepted(estate, few):
    backups(4)
    census()
    api = estate.api(estate.owner)
    [read] = api.get("/findings").json()["results"]
    terms = {"reason": "Wanted.", "until": (timezone.now() + timedelta(days=1)).isoformat()}

    def accept(finding):
        shown = {"fingerprint": finding["fingerprint"]}
        return api.post(f"/findings/{finding['id']}/accept", terms | shown)

    put("backups/extra")
    census()

    assert refusal(accept(read)) == (409, "stale")
    assert accept(api.get(f"/findings/{read['id']}").json()).json()["state"] == "accepted"


def test_a_group_that_an_earlier_release_accepted_stays_accepted(estate, few):
    backups(4)
    census()
    accept_all(estate)
    Finding.objects.update(members=[])
    assert open_findings() == set()

    put("backups/extra")
    assert open_findings() == {("orphan-object", "backups/extra")}


def test_the_upgrade_reopens_an_accepted_loss_and_no_other_finding(estate):
    dataset = estate.create()
    estate.append(dataset, [{"id": 1}])
    open_store().delete_prefix(f"{dataset.binding.location}/data")
    backups(1)
    census()
    accept_all(estate)
    Finding.objects.update(members=[])

    import_module("governance.migrations.0004_kept_bytes").reopen_accepted_losses(apps, None)

    assert open_findings() == {("missing-table", "flights")}


def test_the_consoles_form_accepts_only_what_it_showed(estate, few):
    backups(4)
    census()
    client, page = client_of(estate.owner), url("accept", Finding.objects.get())
    terms = {"reason": "Wanted.", "until": f"{timezone.now() + timedelta(days=3):%Y-%m-%d}"}

    def shown():
        return {"fingerprint": client.get(page).context["form"]["fingerprint"].value()}

    earlier = shown()
    put("backups/extra")
    census()

    assert "since you read it" in client.post(page, terms | earlier).text
    assert states() == ["open"]
    client.post(page, terms | shown())
    assert states() == ["accepted"]
