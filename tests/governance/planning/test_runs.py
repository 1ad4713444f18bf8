"""An approved plan takes real decisions in order, and no other than those that were reviewed."""

import pytest

from governance.decisions import approval, proposals
from governance.models import (
    Canary,
    Census,
    Dataset,
    Decision,
    Installation,
    Notice,
    PlanRun,
    PlanStep,
    Port,
    Principal,
    Replay,
)
from governance.planning import runs, waits
from governance.refusals import AlreadyDecided, Forbidden, GuardFailed, Invalid, SelfApproval, Stale
from governance.rollout.replays import run_replay
from storage.errors import Unavailable
from tests.governance.planning.conftest import A, B, C
from tests.support.estate import Crash, refusal, sql
from tests.support.legacy import census, decide, legacy_native, proposal, unsealed_write
from tests.support.queue import tick


def step(kind, **params):
    return {"kind": kind, "params": params}


def phases(*names):
    return [step("set-phase", phase=name) for name in names]


def adding(*names):
    return [step("add-port", name=name) for name in names]


def approved(estate, *steps):
    return PlanRun.objects.get(decision=decide(estate, "run-plan", steps=steps))


def advanced(run):
    runs.advance(run.pk)
    run.refresh_from_db()
    return run


def states(run):
    return [each.state for each in run.steps.all()]


def ports():
    return sorted(Port.objects.values_list("name", flat=True))


def test_each_step_is_a_decision_of_the_plans_proposer_and_approver(estate, settings):
    settings.NOTIFY = {"owners": "mailto:owners@example.com"}
    run = advanced(approved(estate, *adding("a", "b")))

    taken = [each.decision for each in run.steps.all()]
    assert [(d.params["name"], d.state, d.proposer, d.decider) for d in taken] == [
        (name, "applied", estate.operator, estate.owner) for name in "ab"
    ]
    assert Notice.objects.count() == 1
    assert (run.state, "census" in run.note) == ("running", True)
    census()
    assert (advanced(run).state, ports()) == ("done", ["a", "b"])


def test_an_owner_cannot_approve_their_own_plan_even_of_harmless_steps(estate):
    Installation.objects.update(phase="P2")
    own = proposal(estate, "run-plan", steps=phases("P1"), actor=estate.owner)
    with pytest.raises(SelfApproval):
        approval.approve(own, actor=estate.owner)
    assert not PlanRun.objects.exists()


def test_a_sole_owners_plan_stops_once_there_is_a_second(estate):
    second = Principal.objects.filter(id=estate.second_owner.id)
    second.update(role="viewer")
    own = proposal(estate, "run-plan", steps=adding("a"), actor=estate.owner)
    run = approval.approve(own, actor=estate.owner).run
    second.update(role="owner")

    assert (advanced(run).state, ports()) == ("stopped", [])
    assert "another owner must approve" in run.note


def test_it_stops_when_its_approver_is_no_longer_an_owner(estate):
    run = approved(estate, *adding("a"))
    Principal.objects.filter(id=estate.owner.id).update(role="viewer")
    assert (advanced(run).state, ports()) == ("stopped", [])
    assert "no longer an owner" in run.note


def test_a_guard_that_fails_in_its_turn_stops_it_and_is_named(estate):
    legacy_native(estate, [A], [A, B], name="jets")
    census()
    run = advanced(approved(estate, *phases("P1", "P2"), *adding("a")))

    assert states(run) == ["done", "stopped", "later"]
    assert "jets" in run.note
    assert (Installation.current_phase(), ports()) == ("P1", [])
    assert not Decision.objects.filter(state__in=Decision.OPEN).exists()


def test_rows_that_appear_after_the_review_are_not_touched(estate):
    jets = legacy_native(estate, [A], [A, B], name="jets")
    settle = step("declare-substrate", object=str(jets.id), resolution="keep-catalog")
    run = approved(estate, settle)
    unsealed_write(jets, [C])

    assert advanced(run).state == "stopped"
    assert "no longer what was approved" in run.note
    assert "2 absent" in run.note
    assert jets.rows.count() == 3


def test_a_native_that_nobody_reviewed_is_not_stamped(estate):
    census()
    run = approved(estate, *phases("P1"))
    late = legacy_native(estate, [A], [], name="late")

    assert (advanced(run).state, "late" in run.note) == ("stopped", True)
    assert Dataset.objects.get(id=late.id).storage_backend == "postgres"


def test_a_plan_goes_stale_before_approval_as_any_of_its_steps_would(estate):
    waiting = proposal(estate, "run-plan", steps=[*adding("a"), *phases("P1")])
    legacy_native(estate, [A], [], name="late")
    with pytest.raises(Stale, match=r"late.*in step 2"):
        approval.approve(waiting, actor=estate.owner)


def test_it_takes_the_census_that_p1_needs(estate, queue):
    run = advanced(approved(estate, *phases("P1")))
    assert (Installation.current_phase(), "census" in run.note) == ("P0", True)
    queue.drain()
    advanced(run)
    assert Installation.current_phase() == "P1"


@pytest.mark.parametrize(
    ("steps", "says"),
    [
        ([], "1 or more"),
        (phases("P1", "P3"), "Step 2: The phase will be P1"),
        ([step("nonsense")], "Step 1: There is no such kind"),
        ([step("run-plan", steps=adding("a"))], "cannot be a step"),
        ([*adding("a"), step("repair-registry", workspace="east")], "Step 2: .* already"),
        ([step("port-authority", port="none")], "no port"),
        (adding(*map(str, range(51))), "50 or fewer"),
    ],
)
def test_steps_that_make_no_sense_are_never_filed(estate, steps, says):
    with pytest.raises(Invalid, match=says):
        proposal(estate, "run-plan", steps=steps)


def test_only_one_plan_runs_at_a_time(estate):
    approved(estate, *adding("a"))
    with pytest.raises(GuardFailed, match="Another is running"):
        approved(estate, *adding("b"))


def test_a_plan_is_recommended_no_more_than_its_worst_step(estate):
    jets = legacy_native(estate, [A], [A, B], name="jets")
    losing = step("declare-substrate", object=str(jets.id), resolution="keep-catalog")
    preview = proposal(estate, "run-plan", steps=[*adding("a"), losing]).preview
    assert preview["recommendation"] == "review"
    assert any("only in PostgreSQL" in harm for harm in preview["harms"])


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(("module", "name"), [(proposals, "propose"), (approval, "approve")])
def test_a_worker_that_dies_around_a_step_neither_skips_nor_repeats_it(
    estate, monkeypatch, module, name, moment
):
    run, real = approved(estate, *adding("a", "b")), getattr(module, name)

    def dying(*args, **kwargs):
        if moment == "after":
            real(*args, **kwargs)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):  # noqa: PT012
        patch.setattr(module, name, dying)
        runs.advance(run.pk)

    assert states(advanced(run)) == ["done", "done"]
    assert list(Decision.objects.filter(kind="add-port").values_list("state")) == [("applied",)] * 2


def test_an_outage_is_waited_out(estate, monkeypatch):
    run = approved(estate, *adding("a"))

    def away(kind):
        raise Unavailable("The catalog is away")

    with monkeypatch.context() as patch:
        patch.setattr(proposals, "preview", away)
        assert (advanced(run).state, "try again" in run.note) == ("running", True)
    assert states(advanced(run)) == ["done"]


def test_a_cancellation_between_filing_and_approval_ends_the_step_too(estate, monkeypatch):
    run, real = approved(estate, *adding("a", "b")), approval.approve

    def cancelled_first(decision, **options):
        runs.cancel(run, actor=estate.second_owner)
        return real(decision, **options)

    monkeypatch.setattr(approval, "approve", cancelled_first)

    assert (advanced(run).state, run.note, ports()) == (
        "cancelled",
        "Cancelled by second-owner.",
        [],
    )
    assert Decision.objects.get(kind="add-port").state == "cancelled"
    with pytest.raises(AlreadyDecided):
        runs.cancel(run, actor=estate.owner)
    with pytest.raises(Forbidden):
        runs.cancel(run, actor=estate.viewer)


@pytest.fixture
def canary_first(estate, settings):
    settings.CANARY_SAMPLES = 2
    Port.objects.create(name="dark")
    Installation.objects.update(phase="P3")
    estate.append(estate.create(), [A])
    return approved(estate, step("port-authority", port="dark", steps=[100]), *adding("later"))


def replay_and_advance(run):
    run_replay(Replay.objects.get(state="queued").id)
    return advanced(run)


def test_it_replays_a_port_and_waits_until_its_canary_has_passed(canary_first):
    assert "Trying reads through dark" in advanced(canary_first).note
    assert "is at 100%" in replay_and_advance(canary_first).note
    assert ports() == ["dark"]
    assert states(replay_and_advance(canary_first)) == ["done", "done"]


def test_a_canary_that_fails_stops_it(canary_first):
    replay_and_advance(advanced(canary_first))
    sql("UPDATE datasets SET storage_backend = 'postgres'")

    assert states(replay_and_advance(canary_first)) == ["stopped", "later"]
    assert (Canary.objects.get().state, "discrepancy" in canary_first.note) == ("held", True)


def test_replays_that_give_nothing_are_not_tried_for_ever(canary_first):
    for _ in range(waits.MAX_REPLAYS + 1):
        advanced(canary_first)
        Replay.objects.update(state=Census.State.FAILED)
    assert (canary_first.state, Replay.objects.count()) == ("stopped", waits.MAX_REPLAYS)
    assert "0 good reads" in canary_first.note


def test_a_plan_is_followed_and_cancelled_over_rest(estate):
    operator, owner = estate.api(estate.operator), estate.api(estate.owner)
    body = {"kind": "run-plan", "params": {"steps": adding("a")}, "reason": "Why not."}
    filed = operator.post("/decisions", body).json()
    assert len(filed["preview"]["steps"]) == 1
    assert owner.post(f"/decisions/{filed['id']}/approve").json()["state"] == "applied"
    runs.advance(filed["id"])

    [taken] = operator.get(f"/plans/{filed['id']}").json()["steps"]
    assert operator.get(f"/decisions/{taken['decision']}").json()["state"] == "applied"
    assert operator.post(f"/plans/{filed['id']}/cancel").json()["state"] == "cancelled"
    assert refusal(owner.post(f"/plans/{filed['id']}/cancel")) == (409, "already-decided")


@pytest.mark.exhaustive
def test_a_plan_outlives_workers_that_are_killed(estate, worker):
    names = [f"port-{n:02}" for n in range(40)]
    run = approved(estate, *adding(*names))
    done = PlanStep.objects.exclude(finished_at=None)

    def after_a_tick(condition):
        return lambda: condition() or tick()

    for at_least in (1, 15):
        worker.wait_until(after_a_tick(lambda n=at_least: done.count() >= n))
        worker.kill()
        assert done.count() < len(names)
        worker.start()
    worker.wait_until(after_a_tick(PlanRun.objects.filter(pk=run.pk, state="done").exists))

    assert ports() == names
    assert Decision.objects.filter(kind="add-port").count() == len(names)
