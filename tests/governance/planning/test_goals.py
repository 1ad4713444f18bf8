"""Findings become a few problems, and those an ordered plan that does end them."""

import random

import pytest

from governance.census.checks import CHECKS
from governance.decisions.approval import approve
from governance.models import Finding, Installation, PlanRun, Port, ReadFlag
from governance.planning import exposure, problems
from governance.planning.exposure import current_exposure
from governance.planning.goals import Obstacle, current_goals, plan_for, propose_plan, suggested
from governance.planning.problems import current_problems
from governance.planning.remedies import gathered
from governance.refusals import Conflict, Invalid
from storage.catalog import open_catalog_as_admin
from tests.governance.planning.conftest import A, B
from tests.support.legacy import census, decide, legacy_native, mirror_of, open_findings
from tests.support.queue import tick


def goals():
    return {goal.key: goal for goal in current_goals(current_exposure())}


def headlines():
    return [problem.headline for problem in current_problems(current_exposure())]


def run_to_its_end(estate, queue, chosen, answers):
    plan = plan_for(list(goals().values()), chosen, answers)
    approve(propose_plan(plan, "Why not.", actor=estate.operator), actor=estate.owner)
    for _ in range(60):
        if not PlanRun.objects.filter(state="running").exists():
            break
        tick()
        queue.drain()
    assert set(PlanRun.objects.values_list("state", "note")) == {("done", "")}


def test_every_kind_of_finding_has_a_title_and_one_problem():
    causes = (*problems.CAUSES, problems.MISDECLARED)
    told = ["exposed-pair", *(kind for cause in causes for kind in cause.kinds)]
    assert sorted(told) == sorted(CHECKS)
    assert len({check.title for check in CHECKS.values()} - CHECKS.keys()) == len(CHECKS)


def test_problems_say_who_is_hurt_and_goals_what_to_do_in_order(estate, ailing):
    assert headlines() == [
        "1 port cannot read 2 datasets",
        "1 dataset has rows that nobody can read",
        "1 tenant cannot use its own storage",
    ]
    assert [p.tenants for p in current_problems(current_exposure())] == [["east"]] * 2 + [["west"]]

    shown = estate.api(estate.viewer).get("/goals").json()["goals"]
    steps = {
        goal["key"]: [[[*c["params"].values()][:2] for c in s["choices"]] for s in goal["steps"]]
        for goal in shown
    }
    every = [10, 50, 100]
    settling = [[str(ailing.id), "merge-rows"], [str(ailing.id), "keep-catalog"]]
    assert steps == {
        "drift": [[["west"]]],
        "reads": [[["P1"]], settling, [["P2"]], [["P3"]], [["dark", every]]],
        "syncs": [],
        "finish": [[["lit", every]], [["P4"]], [["P5"]]],
        "tidy": [],
    }

    every = list(goals().values())
    assert [goal.key for goal in suggested(every)] == ["drift", "reads"]
    with pytest.raises(Invalid, match="Answer this first"):
        plan_for(every, ["reads"], {})
    with pytest.raises(Invalid, match="has to follow"):
        plan_for(every, ["finish"], {})


def test_what_was_fixed_since_the_census_is_not_planned_again(estate, ailing):
    decide(estate, "repair-registry", workspace="west")
    decide(estate, "set-phase", phase="P1")
    decide(estate, "declare-substrate", object=ailing.id, resolution="merge-rows")

    assert goals()["drift"].items == []
    assert [item.kind for item in goals()["reads"].items] == ["set-phase"] * 2 + ["port-authority"]


@pytest.mark.parametrize("is_large", [False, True])
def test_no_pair_is_exposed_as_soon_as_that_is_so(estate, monkeypatch, is_large):
    monkeypatch.setattr(exposure, "too_many_to_read", lambda: is_large)
    Port.objects.bulk_create([Port(name="dark"), Port(name="dim")])
    estate.append(estate.create(), [A])
    census()
    assert (current_exposure().exposed, headlines()) == (2, ["2 ports cannot read 1 dataset"])

    Port.objects.filter(name="dim").update(column_share=100)
    assert (current_exposure().exposed, current_exposure().ports) == (1, ["dark"])
    Port.objects.update(column_share=100)
    assert (current_exposure().exposed, headlines()) == (0, [])
    assert Finding.objects.filter(state="open").count() == 2


def test_a_native_with_no_table_blocks_what_follows(estate):
    Port.objects.create(name="dark")
    lost = legacy_native(estate, [A], [], name="lost")
    open_catalog_as_admin().drop_table(lost.binding.ref, purge=False)
    census()

    reads = goals()["reads"]
    assert [step.params for step in plan_for([reads], ["reads"], {}).steps] == [{"phase": "P1"}]
    assert isinstance(reads.items[1], Obstacle)
    assert "lost has to be put right by hand" in reads.items[1].why
    assert goals()["finish"].ready == []


def test_with_no_census_no_goal_is_said_to_be_reached(estate):
    assert [goal.key for goal in goals().values() if not goal.items and goal.measured] == []


def test_a_second_plan_is_not_filed_beside_one_that_waits(estate):
    plan = plan_for(list(goals().values()), ["finish"], {})
    propose_plan(plan, "Once.", actor=estate.operator)
    with pytest.raises(Conflict, match="waiting already"):
        propose_plan(plan, "Twice.", actor=estate.owner)


@pytest.mark.slow
def test_one_approval_ends_the_urgent_problems_and_loses_no_row(estate, ailing, queue):
    run_to_its_end(estate, queue, ["drift", "reads"], {f"rows-{ailing.id}": "merge-rows"})

    assert Installation.current_phase() == "P3"
    assert estate.read(ailing, "dark") == [A, B]
    assert headlines() == ["1 dataset keeps a spare copy of its rows"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(6))
def test_any_small_estate_is_taken_to_p5_with_no_finding(estate, queue, settings, seed):
    settings.CANARY_SAMPLES, chance = 2, random.Random(seed)
    Installation.objects.update(phase=chance.choice(["P0", "P1"]))
    for name in "abc"[: chance.randint(1, 3)]:
        Port.objects.create(name=name)
        ReadFlag.objects.create(port=name, mode=chance.choice(["off", "shadow", "iceberg"]))
    for name in "xyz"[: chance.randint(1, 3)]:
        legacy_native(estate, [A], chance.choice([[], [A], [A, B], [B]]), name=name)
    census()
    disputed = Finding.objects.filter(kind="stranded-rows")
    answers = {f"rows-{f.key}": chance.choice(["merge-rows", "keep-catalog"]) for f in disputed}

    for _ in range(2):  # Settling a native can leave rows to reclaim.
        if any(goal.items for goal in goals().values()):
            run_to_its_end(estate, queue, goals().keys(), answers)

    assert (Installation.current_phase(), open_findings()) == ("P5", set())


def test_a_missing_table_has_a_remedy_only_if_it_is_a_mirrors(estate):
    mirror, native = mirror_of(estate, [A]), estate.create()
    for each in (mirror, native):
        open_catalog_as_admin().drop_table(each.binding.ref, purge=False)
    census()

    missing = list(Finding.objects.filter(kind="missing-table"))
    assert len(missing) == 2
    [remedy] = gathered(missing)
    assert (remedy.kind, remedy.params) == ("recopy-mirror", {"object": mirror.id})
