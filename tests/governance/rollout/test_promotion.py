from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest
from django.db import connections

from governance.decisions.approval import approve
from governance.models import Dataset, Decision, Installation, Port
from governance.refusals import GuardFailed, Stale
from storage.rows.shape import Shape
from tests.support.estate import sql
from tests.support.legacy import decide, legacy_native, mirror_of, open_findings, proposal, undo

ROWS = [{"id": 1, "tail": "a"}, {"id": 2, "tail": "b"}]
TAMPER = """UPDATE dataset_rows SET data = data || '{"tail": "x"}'"""


@pytest.fixture
def table(estate):
    dataset = estate.create(storage_backend="postgres")
    estate.append(dataset, ROWS)
    return dataset


def standing(dataset):
    now = Dataset.objects.with_seal().get(id=dataset.id)
    return now.storage_backend, now.sealed


def state(decision):
    return Decision.objects.get(id=decision.id).state


@pytest.mark.slow
def test_a_dataset_goes_to_iceberg_is_reclaimed_and_comes_back_whole(estate, table, queue):
    promotion = decide(estate, "promote", object=table.id)
    assert promotion.state == "applying"
    queue.drain()
    assert (state(promotion), standing(table)) == ("applied", ("iceberg", True))

    estate.open(table).upsert([{"id": 2, "tail": "later"}])
    assert open_findings() == {("leftover-rows", "flights")}
    assert decide(estate, "reclaim-rows", object=table.id).outcome == {"deleted": 2}
    assert open_findings() == set()

    undo(estate, promotion)
    queue.drain()
    page = estate.open(table).read()
    assert (standing(table), page.served_from) == (("postgres", False), "postgres")
    assert sorted(page.rows["tail"].to_pylist()) == ["a", "later"]
    assert Dataset.objects.with_oracle().get().caught_up
    assert open_findings() == set()


def test_a_promotion_that_stops_half_way_says_how_far_it_got(estate, table, queue):
    repeated = estate.create(name="repeated", storage_backend="postgres")
    estate.append(repeated, ROWS)
    promotion = decide(estate, "promote", objects=[table.id, repeated.id])
    sql("""UPDATE dataset_rows SET data = data || '{"id": 1}' WHERE dataset_id = %s""", repeated.id)

    queue.drain()

    promotion.refresh_from_db()
    assert (promotion.state, promotion.outcome) == ("failed", {"done": 1, "total": 2})


@pytest.mark.slow
def test_leftover_rows_stay_leftover_when_the_tables_columns_change(estate, queue):
    table = estate.create(
        storage_backend="postgres", shape=Shape.parse([{"name": "x", "type": "float"}], [])
    )
    estate.append(table, [{"x": 0.1}])
    decide(estate, "promote", object=table.id)
    queue.drain()

    estate.open(table).evolve([{"name": "x", "type": "double"}])

    assert open_findings() == {("leftover-rows", "flights")}
    sql("""UPDATE dataset_rows SET data = '{"x": 2}'""")
    assert open_findings() == {("stranded-rows", "flights")}


@pytest.mark.slow
def test_a_promotion_under_concurrent_writers_loses_no_row(estate, table, queue):
    keys, acknowledged, promoted = count(10), [], Event()

    def write():
        substrates = []
        while not promoted.is_set() or "iceberg" not in substrates:
            key = next(keys)
            substrates.append(estate.append(table, [{"id": key}]).substrate)
            acknowledged.append(key)
            assert len(substrates) < 2000
        connections.close_all()
        return substrates

    with ThreadPoolExecutor(3) as threads:
        writers = [threads.submit(write) for _ in range(3)]
        try:
            promotion = decide(estate, "promote", object=table.id)
            queue.drain()
        finally:
            promoted.set()
        sides = {side for writer in writers for side in writer.result()}

    assert (state(promotion), sides) == ("applied", {"postgres", "iceberg"})
    assert sorted(row["id"] for row in estate.read(table)) == [1, 2, *sorted(acknowledged)]


def test_a_mirror_whose_sides_differ_is_not_promoted(estate):
    mirror = mirror_of(estate, ROWS)
    sql(TAMPER)

    with pytest.raises(GuardFailed, match="2 different"):
        decide(estate, "promote", object=mirror.id)


@pytest.mark.slow
def test_the_proof_under_the_lock_catches_what_changed_after_approval(estate, table, queue):
    decide(estate, "set-write-flag", mode="mirror")
    queue.drain()
    promotion = decide(estate, "promote", object=table.id)
    sql(TAMPER)

    queue.drain()

    assert (state(promotion), standing(table)) == ("failed", ("postgres", False))


def test_a_selection_stops_at_repeated_keys_and_says_how_far_it_got(estate, table, queue):
    twice = estate.create("twice", storage_backend="postgres")
    estate.append(twice, [ROWS[0], ROWS[0]])

    promotion = decide(estate, "promote", objects=[table.id, twice.id])
    queue.drain()

    promotion.refresh_from_db()
    assert (standing(table)[0], standing(twice)[0]) == ("iceberg", "postgres")
    assert "repeated keys" in promotion.note
    assert "The 1 before it have moved" in promotion.note


def test_the_preview_names_each_pair_that_a_promotion_exposes(estate, table):
    Port.objects.create(name="dark")
    promotion = proposal(estate, "promote", object=table.id)
    assert promotion.preview["changes"][-1]["note"] == "via dark"

    Port.objects.create(name="darker")
    with pytest.raises(Stale, match="darker"):
        approve(promotion, actor=estate.owner)


def test_a_drifted_tenant_promotes_nothing(estate, table):
    sql("UPDATE tenant_warehouses SET key_prefix = 'stale/'")
    with pytest.raises(GuardFailed, match="drifted"):
        decide(estate, "promote", object=table.id)


@pytest.mark.parametrize("kind", ["demote", "reclaim-rows"])
def test_stranded_rows_are_never_overwritten_or_reclaimed(estate, kind):
    native = legacy_native(estate, ROWS, [{"id": 3}])
    sql("UPDATE datasets SET storage_backend = 'iceberg'")

    with pytest.raises(GuardFailed, match="declare-substrate"):
        decide(estate, kind, object=native.id)


@pytest.mark.slow
def test_retirement_shows_its_sql_only_once_nothing_lives_in_postgres(estate, table, queue):
    def retirement():
        return estate.api(estate.viewer).get("/retirement").json()

    Installation.objects.update(phase="P5")
    assert (retirement()["sql"], retirement()["guards"][1]["obstacles"]) == (None, ["flights"])
    decide(estate, "promote", object=table.id)
    queue.drain()
    assert not retirement()["ready"]
    decide(estate, "reclaim-rows", object=table.id)

    sql(retirement()["sql"])

    assert estate.read(table) == ROWS
