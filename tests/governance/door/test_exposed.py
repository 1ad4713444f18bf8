"""A native is never served from PostgreSQL, by any way to its rows."""

from contextlib import ExitStack
from uuid import uuid4

import pytest

from governance.decisions.approval import approve, carry_out
from governance.door.routing import Authority
from governance.models import Installation, Observation, Port
from governance.refusals import Exposed, GuardFailed, Invalid
from governance.rollout.judging import judge_observations
from governance.rollout.reported_reads import Read, report_reads
from tests.support.estate import refusal
from tests.support.legacy import decide, legacy_native, proposal

ROWS = [{"id": 1, "tail": "a"}, {"id": 2, "tail": "b"}]


@pytest.fixture
def native(estate):
    Port.objects.create(name="dark")
    Installation.objects.update(phase="P3")
    estate.append(dataset := estate.create(), ROWS)
    return dataset


def outcomes():
    judge_observations(wait=True)
    return list(Observation.objects.order_by("id").values_list("outcome", flat=True))


def test_every_read_is_refused_with_the_remedy_and_is_a_good_sample(estate, native):
    handle = estate.open(native, "dark")

    for route in ("rows", "stream", "aggregate"):
        refused = estate.api().get(f"/objects/{native.id}/{route}", port="dark")
        assert refusal(refused) == (409, "exposed")
        assert "The mode is off, by default. Propose port-authority" in refused.json()["detail"]
    with pytest.raises(Exposed), ExitStack() as kept:
        handle.files(kept)

    assert outcomes() == ["mends"] * 4
    assert handle.route.exposed
    assert estate.read(native) == ROWS


def test_a_native_that_is_exposed_under_the_column_is_told_to_be_declared(estate):
    Port.objects.create(name="dark", column_share=100)

    with pytest.raises(Exposed, match="Propose declare-substrate"):
        estate.read(legacy_native(estate, ROWS, ROWS[:1]), "dark")


def test_an_applications_refused_read_is_a_good_sample_only_of_a_native(estate, native):
    plain = estate.create("plain", storage_backend="postgres")
    estate.app.role = "operator"
    reads = [
        Read(uuid4(), "dark", each.id, 0, Authority.FLAGS, "postgres", served_from=None)
        for each in (native, plain)
    ]

    report_reads(reads, actor=estate.app)

    assert outcomes() == ["mends", "error"]


def test_a_native_cannot_be_pinned_to_postgres_even_by_an_earlier_proposal(estate):
    dataset = estate.create(storage_backend="postgres")
    estate.append(dataset, ROWS)
    earlier = proposal(estate, "pin", object=dataset.id, substrate="postgres")
    carry_out(decide(estate, "promote", object=dataset.id).id)

    with pytest.raises(Invalid, match="propose demote"):
        proposal(estate, "pin", object=dataset.id, substrate="postgres")
    with pytest.raises(GuardFailed, match="propose demote"):
        approve(earlier, actor=estate.owner)
    assert decide(estate, "pin", object=dataset.id, substrate="iceberg").state == "applied"
