from uuid import uuid4

import pytest

from governance.access.principals import create_principal
from governance.models import Canary, Installation, Observation, Port
from governance.rollout.canaries import step_canaries
from governance.rollout.judging import judge_observations
from tests.support.estate import refusal, sql
from tests.support.legacy import decide, mirror_of, proposal

ROWS = [{"id": 1, "tail": "a"}]
TAMPER = """UPDATE dataset_rows SET data = data || '{"tail": "x"}' WHERE dataset_id = %s"""
POSTGRES = {"routed_to": "postgres", "served_from": "postgres"}
SHADOW = POSTGRES | {"shadowed": True}


def read(dataset, **seen):
    return {
        "id": str(uuid4()),
        "port": "export",
        "dataset": str(dataset.id),
        "age_ms": 0,
        "authority": "flags",
        "routed_to": "iceberg",
        "served_from": "iceberg",
    } | seen


@pytest.fixture
def report(estate, settings):
    settings.CANARY_SAMPLES = 2
    Port.objects.create(name="export")
    Installation.objects.update(phase="P3")
    service = create_principal("product", "service", role="operator", actor=estate.owner)

    def send(*reads, actor=service):
        return estate.api(actor).post("/observations", {"observations": reads})

    return send


@pytest.fixture
def mirror(estate):
    return mirror_of(estate, ROWS)


def outcomes():
    judge_observations()
    return list(Observation.objects.order_by("id").values_list("outcome", flat=True))


def canary():
    judge_observations()
    step_canaries()
    return Canary.objects.latest("started_at").state


def test_only_a_service_that_is_an_operator_may_report(estate, report, mirror):
    viewing = create_principal("dashboard", "service", role="viewer", actor=estate.owner)

    for actor in (estate.app, viewing, estate.operator, estate.owner):
        assert refusal(report(read(mirror), actor=actor)) == (403, "forbidden")
    report(read(mirror, iceberg_ms=250))

    kept = Observation.objects.values_list("source", "reporter__name", "iceberg_seconds")
    assert list(kept) == [("application", "product", 0.25)]
    assert "1 reads" in proposal(estate, "remove-port", port="export").preview["harms"][0]


def test_a_read_that_is_sent_again_counts_once(report, mirror):
    first, second = read(mirror), read(mirror)

    receipts = [report(first, first).json(), report(first | {"age_ms": 9}, second).json()]

    assert receipts == [{"recorded": 1, "repeated": 1, "early": 0, "refused": []}] * 2
    assert Observation.objects.count() == 2


def test_a_read_that_cannot_be_evidence_is_refused_alone(estate, report, mirror):
    Port.objects.create(name="moved", column_share=100)
    bad = [
        read(mirror, port="exprot"),
        read(mirror) | {"dataset": str(uuid4())},
        read(mirror, age_ms=2 * 86_400_000),
        read(mirror, authority="column"),
        read(estate.create(), port="moved", authority="column", **POSTGRES),
    ]

    receipt = report(*bad, read(mirror)).json()

    codes = ["unknown-port", "unknown-dataset", "too-old", "misrouted", "misrouted"]
    assert [each["code"] for each in receipt["refused"]] == codes
    assert [each["id"] for each in receipt["refused"]] == [each["id"] for each in bad]
    assert Observation.objects.count() == receipt["recorded"] == 1


def test_a_malformed_or_oversized_batch_is_refused_whole(report, mirror):
    for name, value in [("error", "no row 'Ada'"), ("age_ms", -1), ("routed_to", "s3"), ("x", 1)]:
        answer = report(read(mirror), read(mirror, **{name: value}))
        assert list(answer.json()["fields"]) == [f"observations.1.{name}"]
    assert refusal(report(*[read(mirror)] * 1001)) == (413, "too-large")
    assert not Observation.objects.exists()

    assert report(*(read(mirror) for _ in range(1000))).json()["recorded"] == 1000


def test_before_p2_only_shadows_are_kept(report, mirror):
    Installation.objects.update(phase="P1")

    receipt = report(read(mirror), read(mirror, **SHADOW)).json()

    assert (receipt["early"], outcomes()) == (1, ["match"])


def test_a_reported_difference_counts_only_where_the_sides_should_have_agreed(
    estate, report, mirror
):
    lagging = mirror_of(estate, ROWS, name="lagging")
    estate.append(lagging, [{"id": 2}])
    differed = SHADOW | {"sides_agreed": False}

    report(
        read(mirror, **differed),
        read(mirror, **differed, age_ms=3_600_000),
        read(lagging, **differed),
        read(estate.create(), **differed),
    )

    assert outcomes() == ["mismatch", "lags", "lags", "mends"]


def test_a_reported_agreement_is_not_taken_on_trust(report, mirror):
    sql(TAMPER, mirror.id)

    report(read(mirror, **SHADOW, sides_agreed=True))

    assert outcomes() == ["mismatch"]


def test_a_mode_canary_passes_only_on_reads_of_iceberg_since_its_step(estate, report, mirror):
    decide(estate, "port-mode", port="export", steps=[100])

    report(*(read(mirror, **each) for each in [POSTGRES, {"age_ms": 3_600_000}] * 2))
    assert canary() == "running"

    report(read(mirror), read(mirror))
    assert canary() == "passed"


@pytest.mark.parametrize(
    ("seen", "state"),
    [
        ({}, "passed"),
        ({"served_from": None, "error": "Timeout"}, "held"),
        ({"served_from": "postgres"}, "held"),
    ],
)
def test_the_applications_reads_start_and_decide_an_authority_canary(estate, report, seen, state):
    native = estate.create()
    estate.append(native, ROWS)
    report(read(native, **POSTGRES), read(native, **POSTGRES))
    assert outcomes() == ["mends", "mends"]
    decide(estate, "port-authority", port="export", steps=[100])

    report(*(read(native, authority="column", **seen) for _ in range(2)))

    assert canary() == state
