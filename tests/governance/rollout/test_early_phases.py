from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from governance.census.findings import accept
from governance.decisions.approval import approve
from governance.models import Dataset, Finding, Installation, QuarantinedRow
from governance.refusals import GuardFailed, Invalid, Stale
from tests.support.estate import sql
from tests.support.legacy import (
    census,
    decide,
    legacy_native,
    mirror_of,
    open_findings,
    proposal,
    undo,
)

ICEBERG = [{"id": 1, "tail": "same"}, {"id": 2, "tail": "new"}]
POSTGRES = [{"id": 3, "tail": "absent"}, {"id": 1, "tail": "same"}, {"id": 2, "tail": "old"}]


def declared():
    return dict(Dataset.objects.values_list("name", "storage_backend"))


@pytest.fixture
def stranded(estate):
    return legacy_native(estate, ICEBERG, POSTGRES, name="stranded")


def test_p0_is_refused_while_a_constraint_excludes_iceberg_and_names_it(estate):
    decide(estate, "set-phase", phase="before-P0")
    with transaction.atomic():
        sql("ALTER TABLE datasets ADD CONSTRAINT old CHECK (storage_backend NOT LIKE 'ice%')")
        with pytest.raises(GuardFailed, match="old: CHECK"):
            decide(estate, "set-phase", phase="P0")
        transaction.set_rollback(True)

    assert decide(estate, "set-phase", phase="P0").state == "applied"


def test_p0_cannot_be_left_while_a_dataset_is_declared_iceberg(estate):
    estate.create()
    with pytest.raises(GuardFailed, match="flights"):
        decide(estate, "set-phase", phase="before-P0")


@pytest.mark.slow
def test_p1_stamps_clean_natives_holds_the_stranded_and_takes_back_only_its_own(estate, stranded):
    legacy_native(estate, ICEBERG, [], name="clean")
    legacy_native(estate, ICEBERG, ICEBERG, name="leftover")
    mirror_of(estate, ICEBERG)
    estate.create("born")
    before = declared()
    census()

    p1 = decide(estate, "set-phase", phase="P1")

    assert p1.preview["figures"] == {"to_stamp": 2, "held": 1}
    assert declared() == before | {"clean": "iceberg", "leftover": "iceberg"}
    decide(estate, "declare-substrate", object=stranded.id, resolution="keep-catalog")
    decide(estate, "set-phase", phase="P0")
    assert declared() == before | {"stranded": "iceberg"}


def test_p1_needs_a_complete_census(estate, stranded, store_outage):
    with store_outage():
        census()
    with pytest.raises(GuardFailed, match="partial"):
        decide(estate, "set-phase", phase="P1")


def test_p2_counts_a_divergence_that_was_accepted_or_not_yet_seen(estate, stranded):
    census()
    decide(estate, "set-phase", phase="P1")
    finding = Finding.objects.get(kind="substrate-divergence")
    accept(finding, reason="Later.", until=timezone.now() + timedelta(1), actor=estate.owner)
    legacy_native(estate, [], [], name="unseen")

    with pytest.raises(GuardFailed, match="stranded; unseen"):
        decide(estate, "set-phase", phase="P2")


@pytest.mark.parametrize(("resolution", "added"), [("keep-catalog", 0), ("merge-rows", 1)])
def test_a_declaration_quarantines_strays_and_can_be_undone(estate, stranded, resolution, added):
    rows_before = sql("SELECT * FROM dataset_rows ORDER BY position")

    decision = decide(estate, "declare-substrate", object=stranded.id, resolution=resolution)

    figures = decision.preview["figures"]
    assert (figures["equal"], figures["different"], figures["absent"]) == (1, 1, 1)
    assert estate.read(stranded) == ICEBERG + POSTGRES[:added]
    assert sorted(QuarantinedRow.objects.values_list("data__tail", flat=True)) == ["absent", "old"]
    assert open_findings() == {("leftover-rows", "stranded")}

    undo(estate, decision)

    assert sql("SELECT * FROM dataset_rows ORDER BY position") == rows_before
    assert (estate.read(stranded), declared()) == (ICEBERG, {"stranded": "postgres"})


def test_undoing_a_merge_keeps_what_was_written_since(estate, stranded):
    merge = decide(estate, "declare-substrate", object=stranded.id, resolution="merge-rows")
    estate.append(stranded, [{"id": 4}])

    undone = undo(estate, merge)

    assert [row["id"] for row in estate.read(stranded)] == [1, 2, 3, 4]
    assert undone.preview["changes"][-1]["action"] == "keep"


def test_a_declaration_cannot_be_undone_under_a_phase_that_relies_on_it(estate, stranded):
    decision = decide(estate, "declare-substrate", object=stranded.id, resolution="keep-catalog")
    Installation.objects.update(phase="P2")

    with pytest.raises(GuardFailed, match="Go back to P1"):
        undo(estate, decision)


def test_a_row_changed_after_the_proposal_makes_it_stale_though_the_counts_hold(estate, stranded):
    decision = proposal(estate, "declare-substrate", object=stranded.id, resolution="merge-rows")
    sql("""UPDATE dataset_rows SET data = data || '{"tail": "x"}' WHERE data ->> 'id' = '3'""")

    with pytest.raises(Stale, match="Its PostgreSQL side"):
        approve(decision, actor=estate.owner)


def test_repeated_keys_are_quarantined_and_never_merged(estate):
    twice = legacy_native(estate, ICEBERG, [{"id": 3, "tail": "a"}, {"id": 3, "tail": "b"}])

    decision = decide(estate, "declare-substrate", object=twice.id, resolution="merge-rows")

    assert decision.outcome == {"merged": 0, "quarantined": 2}


@pytest.mark.parametrize(
    ("left", "guard"), [([{"id": "x"}], "can be compared"), ([], "something to settle")]
)
def test_a_declaration_is_refused_with_no_comparison_or_no_need(estate, left, guard):
    dataset = legacy_native(estate, ICEBERG, left)
    sql("UPDATE datasets SET storage_backend = 'iceberg'")

    with pytest.raises(GuardFailed, match=guard):
        decide(estate, "declare-substrate", object=dataset.id, resolution="keep-catalog")


def test_a_mirror_cannot_be_declared(estate):
    mirror = mirror_of(estate, ICEBERG)
    with pytest.raises(Invalid, match="lives in PostgreSQL"):
        proposal(estate, "declare-substrate", object=mirror.id, resolution="keep-catalog")
