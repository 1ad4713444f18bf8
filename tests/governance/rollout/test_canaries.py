import pytest

from governance import locks
from governance.decisions.approval import approve
from governance.decisions.targets import PHASE
from governance.door.routing import percentile
from governance.door.routing_facts import route_for
from governance.models import (
    Canary,
    Census,
    Dataset,
    Installation,
    Observation,
    Port,
    ReadFlag,
    SyncLog,
)
from governance.refusals import Exposed, GuardFailed, Invalid, PromotionRequired, SelfApproval
from governance.rollout import canaries
from tests.support.estate import sql
from tests.support.legacy import census, decide, mirror_of, open_findings, proposal, undo
from tests.support.queue import tick
from tests.support.threads import holding

ROWS = [{"id": 1, "tail": "a"}]
TAMPER = """UPDATE dataset_rows SET data = data || '{"tail": "x"}' WHERE dataset_id = %s"""


@pytest.fixture
def native(estate, settings):
    """At P3, with a port `dark` in mode off and a port `lit` in mode iceberg."""
    settings.CANARY_SAMPLES = 3
    Port.objects.bulk_create([Port(name="dark"), Port(name="lit")])
    ReadFlag.objects.create(port="lit", mode="iceberg")
    Installation.objects.update(phase="P3")
    dataset = estate.create()
    estate.append(dataset, ROWS)
    return dataset


@pytest.fixture
def replay(estate, queue):
    def run(port):
        api = estate.api(estate.operator)
        queued = api.post(f"/ports/{port}/replays")
        assert queued.status_code == 202
        queue.drain()
        return api.client.get(queued["Location"]).json()

    return run


def tick_and_drain(queue):
    for _ in range(2):  # One to judge what was seen, and one to act on it.
        tick()
        queue.drain()


def canary():
    return Canary.objects.order_by("started_at").last()


@pytest.mark.slow
def test_authority_moves_in_steps_on_fresh_samples_and_fixes_the_exposed(
    estate, native, replay, queue
):
    first = percentile("dark", native.id) + 1
    steps = sorted({first, 100})
    with pytest.raises(Exposed, match="port-authority"):
        estate.open(native, "dark").read(limit=9)
    with pytest.raises(GuardFailed, match="Replay the port"):
        decide(estate, "port-authority", port="dark", steps=steps)

    assert replay("dark")["state"] == "complete"
    assert set(Observation.objects.values_list("outcome", flat=True)) == {"mends"}
    decision = decide(estate, "port-authority", port="dark", steps=steps)
    assert "outage" in decision.preview["harms"][0]
    tick_and_drain(queue)
    assert (canary().share, canary().verdict) == (first, "inconclusive")
    assert estate.read(native, "dark") == ROWS

    for _ in steps:
        replay("dark")

    shown = estate.api(estate.viewer).get("/ports/dark").json()
    assert (shown["authority"], shown["canary"]["state"]) == ("column", "passed")
    assert shown["iceberg_ms"] > 0
    assert "canary" not in estate.api().get("/ports").json()["results"][0]
    assert open_findings() == set()


def test_a_step_with_no_member_is_passed_over(estate, native, replay, queue):
    port = next(name for name in map(str, range(99)) if percentile(name, native.id) > 0)
    Port.objects.create(name=port)
    replay(port)
    decide(estate, "port-authority", port=port, steps=[1, 100])

    tick_and_drain(queue)

    assert (canary().share, canary().state) == (100, "running")


def test_a_replay_gathers_enough_samples_beside_a_dataset_that_cannot_be_read(
    estate, native, replay
):
    misfit = estate.create("misfit", storage_backend="postgres")
    estate.append(misfit, ROWS)
    sql("""UPDATE dataset_rows SET data = '{"id": "1.5"}' WHERE dataset_id = %s""", misfit.id)

    replayed = replay("dark")

    assert [replayed[key] for key in ("state", "planned", "reads", "errors")] == [
        "partial",
        4,
        4,
        1,
    ]
    assert decide(estate, "port-authority", port="dark").state == "applied"


def test_a_port_in_mode_iceberg_waits_for_the_off_ports(estate, native, replay):
    replay("lit")
    with pytest.raises(GuardFailed, match="under it first: dark"):
        decide(estate, "port-authority", port="lit")

    Port.objects.filter(name="dark").update(column_share=100)
    assert decide(estate, "port-authority", port="lit").state == "applied"


@pytest.mark.slow
def test_a_discrepancy_stops_the_programme_until_it_is_fixed(estate, native, replay):
    replay("dark")
    decide(estate, "port-authority", port="dark", steps=[100])
    native.transactions.update(metadata={})

    replay("dark")

    assert (canary().state, canary().verdict) == ("held", "fail")
    assert estate.open(native, "dark").route.substrate == "iceberg"
    with pytest.raises(GuardFailed, match="discrepancy"):
        decide(estate, "port-authority", port="dark", steps=[100])
    decide(estate, "declare-substrate", object=native.id, resolution="keep-catalog")
    assert decide(estate, "port-authority", port="dark", steps=[100]).state == "applied"


def test_a_discrepancy_that_only_the_census_saw_holds_a_canary_too(estate, native, replay, queue):
    replay("dark")
    decide(estate, "port-authority", port="dark", steps=[100])
    sql("UPDATE datasets SET storage_backend = 'postgres'")
    census()

    tick_and_drain(queue)

    assert canary().state == "held"
    Installation.objects.update(phase="P2")
    with pytest.raises(GuardFailed, match="discrepancy"):
        decide(estate, "set-phase", phase="P3")


def test_a_canary_with_only_errors_fails_and_holds(estate, native, replay, store_outage):
    replay("dark")
    decide(estate, "port-authority", port="dark", steps=[100])

    with store_outage():
        replayed = replay("dark")

    assert (replayed["state"], replayed["errors"]) == ("partial", 3)
    assert (canary().state, Port.objects.get(name="dark").column_share) == ("held", 100)


def test_returning_to_flags_announces_the_exposed_and_needs_a_second_owner(estate, native):
    Port.objects.update(column_share=100)
    own = proposal(estate, "return-to-flags", port="dark", actor=estate.owner)

    assert [change["action"] for change in own.preview["changes"]] == ["set", "expose"]
    with pytest.raises(SelfApproval):
        approve(own, actor=estate.owner)
    back = decide(estate, "set-phase", phase="P2")
    assert back.preview["figures"]["exposed"] == 1
    assert open_findings() == {("exposed-pair", "flights → dark")}


class TestMode:
    @pytest.fixture
    def mirrors(self, estate, native):
        return [mirror_of(estate, ROWS, name=name) for name in "ab"]

    def served(self, estate, datasets):
        return [estate.open(each, "dark").read(limit=1).served_from for each in datasets]

    @pytest.mark.slow
    def test_a_shadow_serves_postgres_and_is_compared_afterwards(self, estate, mirrors, queue):
        Installation.objects.update(phase="P0")
        decide(estate, "set-read-flag", port="dark", mode="shadow")
        sql(TAMPER, mirrors[1].id)

        assert self.served(estate, mirrors) == ["postgres", "postgres"]
        assert {each.outcome for each in Observation.objects.all()} == {"unjudged"}
        tick_and_drain(queue)

        match, mismatch = Observation.objects.order_by("id")
        assert (match.outcome, mismatch.outcome) == ("match", "mismatch")
        assert min(match.postgres_seconds, match.iceberg_seconds) > 0

    @pytest.mark.slow
    def test_passing_at_100_makes_it_the_ports_mode(self, estate, mirrors, replay):
        decision = decide(estate, "port-mode", port="dark", steps=[100])
        replay("dark")

        assert list(ReadFlag.objects.filter(port="dark").values_list("dataset", "mode")) == [
            (None, "iceberg")
        ]
        assert undo(estate, decision).preview["figures"]["exposed"] == 1
        assert self.served(estate, mirrors) == ["postgres", "postgres"]

    @pytest.mark.slow
    def test_a_mismatch_rolls_back_mirrors_only_and_the_next_request_goes_stale(
        self, estate, mirrors, replay, queue
    ):
        decide(estate, "port-mode", port="dark", steps=[100])
        assert self.served(estate, mirrors) == ["iceberg", "iceberg"]
        waiting = proposal(estate, "port-mode", port="dark", steps=[100])
        decide(estate, "promote", object=mirrors[0].id)
        queue.drain()
        sql(TAMPER, mirrors[1].id)

        replay("dark")

        waiting.refresh_from_db()
        assert (canary().state, waiting.state) == ("rolled-back", "stale")
        assert self.served(estate, mirrors) == ["iceberg", "postgres"]

    @pytest.mark.slow
    def test_a_request_about_a_dropped_table_does_not_hold_up_a_rollback(
        self, estate, mirrors, replay, queue
    ):
        decide(estate, "port-mode", port="dark", steps=[100])
        waiting = proposal(estate, "set-read-flag", port="dark", object=mirrors[0].id, mode="off")
        Dataset.objects.filter(id=mirrors[0].id).update(status=Dataset.Status.DELETED)
        sql(TAMPER, mirrors[1].id)

        replay("dark")
        assert canary().state == "rolled-back"
        tick_and_drain(queue)

        waiting.refresh_from_db()
        assert waiting.state == "stale"

    def test_a_rollback_waits_for_no_writer_and_for_no_scan(self, estate, mirrors, store_outage):
        def be_busy():
            locks.transaction_lock(locks.Lock.DECISIONS, PHASE.name)
            locks.transaction_lock(locks.Lock.DECISIONS, "port/dark")
            for mirror in mirrors:
                locks.lock_dataset(mirror.id)

        decide(estate, "port-mode", port="dark", steps=[100])
        with store_outage():
            self.served(estate, mirrors[:1])
        census()

        with holding(be_busy):
            canaries.step_canaries()

        assert (canary().state, canary().samples["100"]["errors"]) == ("rolled-back", 1)
        assert self.served(estate, mirrors) == ["postgres", "postgres"]
        assert Census.objects.filter(state="queued").exists()

    @pytest.mark.slow
    def test_a_promotion_that_a_rollback_overtook_exposes_nothing(self, estate, mirrors, queue):
        decide(estate, "port-mode", port="dark", steps=[100])
        promotion = decide(estate, "promote", object=mirrors[0].id)
        decide(estate, "stop-canary", port="dark")

        queue.drain()

        promotion.refresh_from_db()
        assert "It would now expose a via dark" in promotion.note
        assert self.served(estate, mirrors) == ["postgres", "postgres"]

    def test_a_pinned_mirror_stays_where_it_is_and_a_stop_needs_one_owner(self, estate, mirrors):
        decide(estate, "pin", object=mirrors[0].id, substrate="postgres")
        decide(estate, "port-mode", port="dark", steps=[100])
        assert self.served(estate, mirrors) == ["postgres", "iceberg"]
        with pytest.raises(GuardFailed, match="Stop these first"):
            decide(estate, "set-read-flag", port="dark", mode="shadow")

        approve(
            proposal(estate, "stop-canary", port="dark", actor=estate.owner), actor=estate.owner
        )

        assert self.served(estate, mirrors) == ["postgres", "postgres"]


def test_p4_ends_fabrication_and_going_back_writes_what_the_oracle_would_miss(estate, native):
    with pytest.raises(GuardFailed, match="dark at 0%"):
        decide(estate, "set-phase", phase="P4")
    Port.objects.update(column_share=100)
    decide(estate, "set-phase", phase="P4")
    before = SyncLog.objects.count()

    estate.append(native, [{"id": 2}])

    assert SyncLog.objects.count() == before
    with pytest.raises(GuardFailed, match="Go back to P3"):
        decide(estate, "return-to-flags", port="lit")
    decide(estate, "add-port", name="new")
    assert Port.objects.get(name="new").column_share == 100
    assert decide(estate, "set-phase", phase="P3").outcome["sync_rows_written"] == 1
    assert Dataset.objects.with_oracle().get().caught_up


def test_after_p5_routing_a_native_is_one_query_on_no_flag_or_sync_table(
    estate, native, django_assert_num_queries
):
    Port.objects.update(column_share=100)
    for phase in ("P4", "P5"):
        decide(estate, "set-phase", phase=phase)

    with django_assert_num_queries(1) as queries:
        assert route_for(native, "dark").substrate == "iceberg"

    assert "lakehouse_" not in queries[0]["sql"]
    assert "sync_log" not in queries[0]["sql"]
    with pytest.raises(Invalid, match="postgres datasets only"):
        proposal(estate, "pin", object=native.id, substrate="postgres")


def test_no_flag_makes_a_dataset_native(estate):
    table = estate.create(storage_backend="postgres")
    for scope in ({"object": table.id}, {}):
        with pytest.raises(PromotionRequired):
            proposal(estate, "set-write-flag", mode="native", **scope)
