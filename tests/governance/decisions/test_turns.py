"""Approvals beside other work: what they lock, what they leave to the worker, and for how long."""

import threading
import time
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from governance import jobs, locks, tasks
from governance.datasets.warehouses import warehouse_for_birth
from governance.decisions import approval, costs, guard_runs, proposals, targets
from governance.decisions.kind import kind_of
from governance.models import Dataset, Decision, GuardRun, TenantWarehouse
from governance.rollout.kinds import declare
from tests.admin.factories import HTMX, client_of, says, url
from tests.support.cleanup import finish
from tests.support.estate import Crash, refusal, sql
from tests.support.legacy import decide, legacy_native, mirror_of, proposal
from tests.support.queue import tick
from tests.support.threads import apart, holding

ROWS = [{"id": 1, "tail": "a"}, {"id": 2, "tail": "b"}]


def state_of(decision):
    return Decision.objects.get(id=decision.id).state


def later(queue):
    with time_machine.travel(timezone.now() + timedelta(seconds=10)):
        approval.send_due()
        queue.drain()


class TestBusyTargets:
    @pytest.fixture(autouse=True)
    def short_waits(self, monkeypatch):
        monkeypatch.setattr(targets, "MAX_WAIT", "20ms")

    def test_an_approval_about_a_tenant_with_a_long_birth_waits_in_the_worker(self, estate, queue):
        with holding(lambda: warehouse_for_birth(estate.east)):
            blocked = decide(estate, "share-storage", workspace="east")
            other = decide(estate, "share-storage", workspace="west")
            port = decide(estate, "add-port", name="maps")
            approval.carry_out(blocked.id)
            states = [state_of(each) for each in (blocked, other, port)]
            page = says(client_of(estate.viewer).get(url("decision", blocked)))

        assert states == ["scheduled", "applied", "applied"]
        assert "Other work is using what it changes" in page
        later(queue)
        assert state_of(blocked) == "applied"
        assert not TenantWarehouse.objects.filter(dedicated_storage=True).exists()

    def test_a_busy_target_does_not_hide_a_failing_guard(self, estate):
        estate.create()
        decide(estate, "share-storage", workspace="east")
        estate.create("in_the_shared_warehouse")
        filed = proposal(estate, "dedicate-storage", workspace="east")

        with holding(lambda: warehouse_for_birth(estate.east)):
            answer = estate.api(estate.owner).post(f"/decisions/{filed.id}/approve")

        assert (refusal(answer), state_of(filed)) == ((409, "guard-failed"), "pending")

    def test_a_long_decision_gives_its_worker_back_while_its_target_is_busy(self, estate, queue):
        decide(estate, "share-storage", workspace="east")
        with holding(lambda: warehouse_for_birth(estate.east)):
            move = decide(estate, "relocate-tenant", workspace="east")
            approval.carry_out(move.id)
            move.refresh_from_db()

        assert (move.state, move.outages) == ("applying", 0)
        later(queue)
        assert state_of(move) == "applied"

    def test_only_approvals_with_a_target_in_common_take_turns(self, estate):
        def scan():
            locks.transaction_lock(locks.Lock.DECISIONS, targets.PHASE.name)

        with holding(scan):
            relies_on_the_phase = decide(estate, "add-port", name="maps")
            does_not = decide(estate, "set-role", person="viewer", role="operator")

        assert (relies_on_the_phase.state, does_not.state) == ("scheduled", "applied")


@pytest.mark.slow
def test_a_long_decision_lets_other_work_in_between_its_tables(estate, queue, monkeypatch):
    monkeypatch.setattr(jobs, "TURN_SECONDS", 0)
    ids = [mirror_of(estate, ROWS, name=name).id for name in "abc"]
    promotion = decide(estate, "promote", objects=ids)
    jobs.enqueue("deliver_notices")

    tasks.carry_out_decision(str(promotion.id))

    promotion.refresh_from_db()
    assert (promotion.state, promotion.outcome) == ("applying", {"done": 1, "total": 3})
    ran = queue.drain()
    assert "carbon.carry_out_decision" in ran[ran.index("carbon.deliver_notices") :]
    assert Dataset.objects.filter(storage_backend="iceberg").count() == 3


@pytest.mark.slow
def test_a_mirror_with_a_steady_writer_is_promoted_and_loses_no_row(estate, worker):
    mirror, stop = estate.create(storage_backend="postgres"), threading.Event()
    finish(decide(estate, "set-write-flag", object=mirror.id, mode="mirror"))

    def write():
        written = 0
        while not stop.is_set():
            estate.append(mirror, [{"id": written}])
            written += 1
        return written

    writer = apart(write)
    try:
        worker.wait_until(lambda: mirror.syncs.filter(status="succeeded").count() > 5)
        promotion = decide(estate, "promote", object=mirror.id)
        worker.wait_until(lambda: state_of(promotion) != "applying", seconds=60)
    finally:
        stop.set()

    assert state_of(promotion) == "applied"
    assert list(range(writer.result())) == sorted(row["id"] for row in estate.read(mirror))


class TestHeavyGuards:
    @pytest.fixture
    def heavy(self, estate, monkeypatch):
        """The params of a heavy declaration, and a list of the threads that compare its rows."""
        dataset, self.scans, compare = legacy_native(estate, ROWS, ROWS), [], declare.compare_native

        def counted(*args):
            self.scans.append(threading.current_thread())
            return compare(*args)

        monkeypatch.setattr(declare, "compare_native", counted)
        monkeypatch.setattr(costs, "MAX_IN_REQUEST", 1)
        return {"object": str(dataset.id), "resolution": "keep-catalog"}

    def answer(self, request):
        """Makes the request in another thread, while this one plays the worker."""
        answer = apart(request)
        while not answer.done():
            for run in GuardRun.objects.filter(finished_at=None):
                guard_runs.carry_out(run.id)
            time.sleep(0.02)
        return answer.result()

    def test_the_cost_follows_the_rows_that_would_be_read(self, estate):
        dataset = legacy_native(estate, ROWS, ROWS)
        filed = proposal(estate, "declare-substrate", object=dataset.id, resolution="merge-rows")
        assert not kind_of(filed).is_heavy()

        Dataset.objects.update(row_count=costs.MAX_IN_REQUEST)

        assert kind_of(filed).is_heavy()

    @pytest.mark.parametrize("keyed", [False, True])
    def test_a_program_gets_the_same_answers_from_the_worker(self, estate, heavy, keyed):
        operator, owner = estate.api(estate.operator), estate.api(estate.owner)
        asked = {"kind": "declare-substrate", "params": heavy, "reason": "Why not."}

        filed = self.answer(lambda: operator.post("/decisions", asked, key=keyed and "a"))
        assert (filed.status_code, filed.json()["preview"]["figures"]["equal"]) == (201, 2)
        assert len(self.scans) == 1
        approve = f"/decisions/{filed.json()['id']}/approve"
        approved = self.answer(lambda: owner.post(approve, key=keyed and "b"))

        assert approved.json()["state"] == "applied"
        assert set(self.scans) == {threading.current_thread()}

    def test_a_program_gets_the_workers_refusals(self, estate, heavy):
        owner, changed = estate.api(estate.owner), proposal(estate, "declare-substrate", **heavy)
        sql("DELETE FROM dataset_rows WHERE data->>'id' = '1'")
        failing = proposal(estate, "reclaim-rows", object=heavy["object"])
        senseless = {"kind": "promote", "params": {"object": heavy["object"]}, "reason": "?"}

        stale = self.answer(lambda: owner.post(f"/decisions/{changed.id}/approve"))
        failed = self.answer(lambda: owner.post(f"/decisions/{failing.id}/approve"))
        invalid = self.answer(lambda: owner.post("/decisions", senseless))

        assert (refusal(stale), state_of(changed)) == ((409, "stale"), "stale")
        assert (refusal(failed), state_of(failing)) == ((409, "guard-failed"), "pending")
        assert (invalid.status_code, list(invalid.json()["fields"])) == (400, ["params.object"])

    def test_with_no_worker_nothing_happens_later(self, estate, heavy, queue, monkeypatch):
        monkeypatch.setattr(guard_runs, "MAX_QUEUED_SECONDS", 0)
        filed = proposal(estate, "declare-substrate", **heavy)

        answer = estate.api(estate.owner).post(f"/decisions/{filed.id}/approve")
        queue.drain()

        assert (refusal(answer), state_of(filed)) == ((503, "guards-unfinished"), "pending")

    def test_guards_that_kill_their_worker_are_given_up(self, estate, heavy, monkeypatch):
        def die(*args):
            raise Crash

        filed = proposal(estate, "declare-substrate", **heavy)
        guard_runs.approve(filed, wait=False, actor=estate.owner)
        run = GuardRun.objects.get()
        monkeypatch.setattr(declare, "compare_native", die)
        for _attempt in range(guard_runs.MAX_ATTEMPTS):
            with pytest.raises(Crash):
                guard_runs.carry_out(run.id)
        guard_runs.carry_out(run.id)

        page = client_of(estate.owner).get(url("decision-live", filed))
        assert "The worker died each time" in page.text

    def test_the_console_scans_once_to_preview_and_file(self, estate, heavy, queue):
        client, form = client_of(estate.operator), {f"params.{k}": v for k, v in heavy.items()}
        preview = url("preview", "declare-substrate")

        for _visit in range(2):
            assert "wait for the worker" in client.post(preview, form, headers=HTMX).text
        queue.drain()
        polled = client.post(preview, form, headers=HTMX | {"HX-Trigger": "guard-run"})
        client.post(url("propose", "declare-substrate"), form | {"reason": "Seen"})

        assert "2 equal rows stay" in polled.text
        assert (Decision.objects.get().state, len(self.scans)) == ("pending", 1)

    def test_the_console_follows_an_approval_in_the_worker(self, estate, heavy, queue):
        client, filed = client_of(estate.owner), proposal(estate, "declare-substrate", **heavy)
        live = f"{url('decision-live', filed)}?state=pending"

        client.post(url("approve", filed))
        assert "owner has approved it, if its guards pass" in client.get(live).text
        assert len(self.scans) == 1
        queue.drain()

        assert (client.get(live)["HX-Refresh"], state_of(filed)) == ("true", "applied")

    def test_a_cancellation_overtakes_an_approval_that_waits(self, estate, heavy, queue):
        filed = proposal(estate, "declare-substrate", **heavy)
        guard_runs.approve(filed, wait=False, actor=estate.owner)

        proposals.cancel(filed, actor=estate.operator)
        queue.drain()

        assert (state_of(filed), Dataset.objects.get().storage_backend) == ("cancelled", "postgres")

    @pytest.mark.parametrize("limit", [1, costs.MAX_IN_REQUEST])
    def test_a_viewer_starts_no_scan(self, estate, heavy, queue, monkeypatch, limit):
        monkeypatch.setattr(costs, "MAX_IN_REQUEST", limit)
        client, filed = client_of(estate.viewer), proposal(estate, "declare-substrate", **heavy)
        form = {f"params.{name}": value for name, value in heavy.items()}

        page = client.get(url("decision", filed))
        live = client.get(url("decision-live", filed))
        preview = client.post(url("preview", "declare-substrate"), form, headers=HTMX)

        assert url("comparison", heavy["object"]) not in page.text
        assert "2 equal, 0 different" in live.text
        assert "only an operator or an owner" in preview.text
        assert (len(self.scans), GuardRun.objects.count()) == (1, 0)

    def test_whoever_waits_sees_how_far_the_guards_are(self, estate, heavy, queue):
        for name in "ab":
            legacy_native(estate, ROWS, [], name=name)
        client, preview = client_of(estate.operator), url("preview", "set-phase")
        client.post(preview, {"params.phase": "P1"}, headers=HTMX)

        tick()
        queue.drain()

        assert GuardRun.objects.get().total == 3
