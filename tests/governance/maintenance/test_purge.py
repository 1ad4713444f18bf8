import time
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from carbon.demo.lake import leave_loose_objects
from governance.census import counters
from governance.datasets.drops import drop_object, sweep_drops
from governance.decisions.approval import approve
from governance.maintenance import purging
from governance.maintenance.quarantine import sweep_quarantine
from governance.maintenance.table_locks import lock_location
from governance.models import AuditRecord, Census, Decision, Finding, FormerLocation, PurgedObject
from governance.refusals import GuardFailed, Invalid
from storage.catalog.builtin.catalog import BuiltinCatalog
from storage.objects import open_store
from tests.governance.iceberg_rest.engine import Engine, age, files, ok, set_property
from tests.support.cleanup import SlowAppend, commit, finish, history, loaded, put
from tests.support.estate import Crash, everything
from tests.support.legacy import census, decide, open_findings, proposal, undo
from tests.support.queue import tick
from tests.support.threads import apart

NOW = {"grace_hours": 0}


def wait_out_the_quarantine():
    PurgedObject.objects.update(kept_until=F("kept_until") - timedelta(days=7))


def fates(decision):
    return {each.location: each.note or each.state for each in decision.purged_objects.all()}


def test_orphans_wait_out_the_grace_are_quarantined_restored_and_only_then_deleted(estate, refused):
    store = open_store()
    a, b, c, d = (put(key) for key in ("a", "loose/b +é", "loose/c", "loose/d"))
    census()
    assert refused(estate, "purge") == {"There is something to purge": []}

    purge = decide(estate, "purge", **NOW)
    assert purge.preview["figures"] == {"objects": 4, "bytes": 12}
    assert "grace period is cut from 72 hours to 0" in purge.preview["harms"][0]
    put(c, b"xyz")
    store.delete([d])
    assert finish(purge).outcome == {"objects": 2, "bytes": 6, "spared": 2}
    assert fates(purge) == {
        a: "quarantined",
        b: "quarantined",
        c: "It has been written again.",
        d: "It is gone already.",
    }
    assert open_findings() == {("orphan-object", "loose/c")}
    assert refused(estate, "empty-quarantine") == {"They have waited their time": []}

    put(a, b"newer")
    restore = finish(undo(estate, purge))
    assert restore.outcome == {"objects": 1, "bytes": 3, "still_quarantined": 1}
    listed = [(each["action"], each["subject"]) for each in restore.preview["changes"]]
    assert (listed, restore.preview["figures"]["objects"]) == ([("keep", a), ("restore", b)], 1)
    assert restore.note == f"These did not go back: {a} (Another object has taken its place)."
    assert f"{c} (It has been written again)" in purge.note
    assert (store.get(a), store.get(b)) == (b"newer", b"abc")

    wait_out_the_quarantine()
    assert finish(decide(estate, "empty-quarantine")).outcome["objects"] == 1
    assert files(store.location("")) == {a, b, c}


class TestManyOrphans:
    """So many that they are one finding."""

    @pytest.fixture(autouse=True)
    def orphans(self, estate, monkeypatch):
        monkeypatch.setattr(counters, "MAX_NAMED", 3)
        for n in range(5):
            put(f"loose/{n}")

    def test_new_ones_must_all_wait_and_it_says_until_when(self, estate):
        census()

        purge = proposal(estate, "purge")

        newest = max(each.modified_at for each in open_store().list(open_store().location("loose")))
        until = f"{newest + timedelta(hours=72):%Y-%m-%d %H:%M} UTC"
        assert purge.preview["figures"] == {"objects": 0, "bytes": 0}
        assert purge.guards[-1]["detail"].endswith(f"grace period, which ends {until}.")
        with pytest.raises(GuardFailed, match="All of it must wait"):
            approve(purge, actor=estate.owner)

    @pytest.mark.slow
    def test_the_old_ones_go_and_the_new_ones_are_counted_apart(self, estate, monkeypatch):
        time.sleep(0.01)
        between = timezone.now()
        time.sleep(0.01)
        late = {put("loose/late"), put("loose/later")}
        census()
        monkeypatch.setattr(purging, "grace_for", lambda *asked: timezone.now() - between)

        purge = decide(estate, "purge")
        monkeypatch.setattr(purging, "grace_for", lambda *asked: purge.proposed_at - between)

        assert [(each["action"], each["before"]) for each in purge.preview["changes"]] == [
            ("quarantine", "5 objects of 15 bytes"),
            ("keep", "2 objects of 6 bytes"),
        ]
        assert finish(purge).outcome["objects"] == 5
        assert files(open_store().location("loose")) == late

    def test_a_purge_that_finds_none_of_them_is_not_applied(self, estate):
        census()
        purge = decide(estate, "purge", **NOW)
        open_store().delete_prefix(open_store().location("loose"))

        assert "Nothing was moved" in finish(purge, "stale").note


def test_the_whole_bucket_is_listed_before_a_purge(estate, settings):
    put("loose")
    census()
    purge = decide(estate, "purge", **NOW)
    Census.objects.update(started_at=F("started_at") - 2 * settings.CENSUS_EVERY)

    assert (finish(purge).outcome["objects"], Census.objects.listings().count()) == (1, 2)


def test_nothing_goes_unless_everything_was_seen(estate, refused, monkeypatch):
    put("loose")
    census()
    before, purge = everything()["bucket"], decide(estate, "purge", **NOW)
    Census.objects.update(state="partial")
    assert refused(estate, "purge", **NOW) == {"The last census is complete": []}
    assert "census" in finish(purge, "failed").note

    census()
    monkeypatch.setattr(BuiltinCatalog, "lists_every_warehouse", False)
    assert refused(estate, "purge", **NOW) == {
        "The catalog's listing is whole": [],
        "There is something to purge": [],  # What lies where no listing reaches is not chosen.
    }
    with pytest.raises(Invalid, match="open orphan-object"):
        proposal(estate, "purge", findings=[purge.id])
    assert everything()["bucket"] == before


@pytest.mark.slow
@pytest.mark.usefixtures("impatient")
def test_a_slow_writers_files_are_spared_or_put_back(estate, monkeypatch):
    monkeypatch.setattr(counters, "MAX_NAMED", 3)  # So that they are one finding.
    dataset = estate.create()
    early, late, latest, never = (SlowAppend(estate, dataset, n) for n in range(4))
    census()
    assert Finding.objects.get().key.endswith("/*")
    purge = decide(estate, "purge", **NOW)
    early.commit()
    assert finish(purge).outcome["objects"] == 6
    assert history(loaded(dataset)) == [[0]]

    sweep_quarantine()
    late.commit()
    tick()
    assert history(loaded(dataset))[-1] == [0, 1]
    assert AuditRecord.objects.filter(action="recalled").count() == 2

    wait_out_the_quarantine()
    emptying = decide(estate, "empty-quarantine", decision=purge.id)
    latest.commit()
    finish(emptying)
    assert history(loaded(dataset))[-1] == [0, 1, 2]
    assert {at for at, fate in fates(purge).items() if fate == "deleted"} == set(never.files)


def test_inside_a_table_the_grace_has_a_floor_and_the_table_has_a_say(estate, refused, request):
    tables = kept, dropped, plain = [estate.create(name) for name in ("kept", "dropped", "plain")]
    litter = [put(f"{each.binding.location}/data/litter") for each in tables]
    request.getfixturevalue("impatient")
    census()
    purge = decide(estate, "purge", **NOW)
    commit(estate, kept, set_property("gc.enabled", "false"))
    drop_object(dropped.id, purge=False, actor=estate.app)
    assert list(map(fates(finish(purge)).get, litter)) == [
        "Its table sets gc.enabled=false.",
        "Its table has been dropped or moved.",
        "quarantined",
    ]
    assert len(files(open_store().location("_quarantine"))) == 1
    assert litter[2] not in files(plain.binding.location)

    request.getfixturevalue("monkeypatch").undo()
    assert refused(estate, "purge", **NOW) == {"There is something to purge": []}


def test_an_expired_drop_leaves_orphans_that_a_registration_takes_back(estate, monkeypatch):
    monkeypatch.setattr(counters, "MAX_NAMED", 3)
    wanted, unwanted = estate.create("wanted"), estate.create("unwanted")
    for dataset in (wanted, unwanted):
        estate.append(dataset, [{"id": 1}])
    table, count = loaded(wanted), len(files(unwanted.binding.location))
    for dataset in (wanted, unwanted):
        drop_object(dataset.id, purge=False, actor=estate.app)
    age(days=8)
    sweep_drops()
    census()
    purge = decide(estate, "purge", **NOW)
    assert purge.preview["figures"]["objects"] == 2 * count

    copy = purging._copy

    def crash(purged):
        copy(purged)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(purging, "_copy", crash)
        with pytest.raises(Crash):
            finish(purge)
    ok(Engine(estate).register(table.metadata_location))

    assert finish(purge).outcome["spared"] == count
    assert (history(table), files(unwanted.binding.location)) == ([[1]], set())
    assert len(files(open_store().location("_quarantine"))) == count


def test_a_crash_after_the_deletion_loses_nothing(estate, monkeypatch):
    loose = put("loose")
    census()
    purge = decide(estate, "purge", **NOW)

    def crash(*_):
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(purging, "mark", crash)
        with pytest.raises(Crash):
            finish(purge)
    assert not open_store().exists(loose)

    assert fates(finish(purge)) == {loose: "quarantined"}
    finish(undo(estate, purge))
    assert everything()["bucket"] == {"loose"}


@pytest.mark.usefixtures("impatient")
@pytest.mark.slow
def test_a_killed_worker_is_resumed(estate, worker):
    dataset, loose = estate.create(), put("loose")
    litter = put(f"{dataset.binding.location}/data/litter")
    census()
    # The worker keeps the floor of three days, so the finding has to look that old.
    finding = Finding.objects.get(kind="unreferenced-file")
    written = finding.evidence["bucket"]["modified_at"]
    finding.evidence["bucket"]["modified_at"] = f"2020{written[4:]}"
    finding.save()
    with lock_location(dataset.binding.location):  # So that it cannot end before the kill.
        purge = apart(lambda: decide(estate, "purge", **NOW)).result()
        state = Decision.objects.filter(id=purge.id)
        worker.wait_until(lambda: state.get().outcome.get("done"))
        worker.kill()
    assert fates(purge) == {loose: "quarantined", litter: "chosen"}

    worker.start()
    tick()
    worker.wait_until(lambda: state.get().state == "applied")
    assert fates(purge) == {loose: "quarantined", litter: "It has been written again."}


@pytest.mark.slow
def test_what_a_relocation_left_goes_once_nobody_can_load_it(sharing, refused):
    dataset = sharing.create()
    sharing.append(dataset, [{"id": 1}])
    old = files(dataset.binding.location)
    finish(decide(sharing, "relocate-tenant", workspace="east"))
    census()
    params = {"what": "former-locations", **NOW}
    assert refused(sharing, "purge", **params) == {"There is something to purge": []}
    age(minutes=15)
    sweep_drops()
    assert refused(sharing, "purge", what="former-locations")

    purge = finish(decide(sharing, "purge", **params))
    assert fates(purge) == dict.fromkeys(old, "quarantined")
    assert (open_findings(), FormerLocation.objects.count()) == (set(), 1)
    wait_out_the_quarantine()
    finish(decide(sharing, "empty-quarantine"))
    assert files(open_store().location("")) == files(loaded(dataset).location)
    assert (history(loaded(dataset)), FormerLocation.objects.count()) == ([[1]], 0)


def test_the_demos_loose_objects_can_be_purged_at_once_and_restored(estate):
    leave_loose_objects()
    census()
    operator, owner = estate.api(estate.operator), estate.api(estate.owner)
    before = everything()["bucket"]

    def carry_out(proposed):
        assert owner.post(f"/decisions/{proposed['id']}/approve").status_code == 200
        return finish(Decision.objects.get(id=proposed["id"]))

    asked = {"kind": "purge", "params": NOW, "reason": "Probes."}
    purge = carry_out(operator.post("/decisions", asked).json())
    assert purge.outcome == {"objects": 4, "bytes": 9, "spared": 0}
    assert census().counts["orphan-object"] == 0
    carry_out(operator.post(f"/decisions/{purge.id}/undo", {"reason": "Undo."}).json())
    assert everything()["bucket"] == before
