from dataclasses import replace
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governance.door.routing import DatasetFacts, PortFacts, authority_of, mode_of, route

MIRROR = DatasetFacts(uuid4(), "postgres", sealed=False, caught_up=True, has_identity=True)
PORT = PortFacts("export", strict=True, column_share=0)
ON = {(None, None): "iceberg"}

datasets = st.builds(
    DatasetFacts,
    st.uuids(),
    st.sampled_from(["postgres", "iceberg"]),
    st.booleans(),
    st.booleans(),
    st.none() | st.booleans(),
)
flags = st.sampled_from(["off", "shadow", "iceberg"]).map(lambda mode: {(None, None): mode})


def test_the_most_specific_flag_wins():
    keys = [(MIRROR.id, "export"), (MIRROR.id, None), (None, "export"), (None, None)]
    for n in range(4):
        set_flags = {key: str(rank) for rank, key in enumerate(keys) if rank >= n}
        assert mode_of(set_flags, MIRROR.id, "export")[0] == str(n)
    assert mode_of({(None, "other"): "iceberg"}, MIRROR.id, "export")[0] == "off"


@pytest.mark.parametrize(
    ("dataset", "port", "set_flags", "stops_at"),
    [
        (MIRROR, PORT, {}, "mode"),
        (MIRROR, PORT, {(None, None): "shadow"}, "mode"),
        (replace(MIRROR, caught_up=False), PORT, ON, "caught up"),
        (replace(MIRROR, has_identity=False), PORT, ON, "has identity"),
        (replace(MIRROR, caught_up=False), replace(PORT, strict=False), ON, None),
        (MIRROR, PORT, ON, None),
    ],
)
def test_the_three_tests_are_taken_in_turn(dataset, port, set_flags, stops_at):
    way = route(dataset, port, set_flags)

    assert way.substrate == ("postgres" if stops_at else "iceberg")
    assert [step.test for step in way.steps if not step.passed] == ([stops_at] if stops_at else [])


@settings(derandomize=True)
@given(datasets, flags)
def test_under_flags_a_native_is_always_exposed_or_latent(dataset, set_flags):
    way = route(dataset, PORT, set_flags)
    assert way.exposed + way.latent == dataset.native


@settings(derandomize=True)
@given(datasets, flags)
def test_the_column_changes_the_route_of_declared_natives_and_no_other(dataset, set_flags):
    way = route(dataset, replace(PORT, column_share=100), set_flags)
    if dataset.declared == "iceberg":
        assert (way.substrate, way.falls_back) == ("iceberg", False)
    else:
        assert way.substrate == route(dataset, PORT, set_flags).substrate


@settings(derandomize=True)
@given(st.uuids(), st.integers(0, 99))
def test_a_growing_share_loses_no_member(dataset_id, share):
    now, later = (
        authority_of(replace(PORT, column_share=n), dataset_id) for n in (share, share + 1)
    )
    assert (now, later) != ("column", "flags")
