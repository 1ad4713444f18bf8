import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governance.rollout.verdict import Samples, judge

counts = st.integers(0, 300)


@pytest.mark.parametrize(
    ("samples", "verdict"),
    [
        (Samples(), "inconclusive"),
        (Samples(good=99), "inconclusive"),
        (Samples(good=99, errors=1), "inconclusive"),
        (Samples(good=100, errors=1), "pass"),
        (Samples(good=100, errors=2), "fail"),
        (Samples(errors=1), "fail"),
        (Samples(good=10_000, mismatches=1), "fail"),
        (Samples(good=10_000, discrepancies=1), "fail"),
    ],
)
def test_a_step_is_judged_on_its_samples(samples, verdict):
    assert judge(samples, 100)[0] == verdict


@settings(derandomize=True)
@given(st.builds(Samples, counts, counts, counts, counts), counts)
def test_errors_are_never_what_makes_a_step_pass(samples, more):
    worse = Samples(samples.good, samples.errors + more, samples.mismatches, samples.discrepancies)
    assert judge(worse, 100)[0] != "pass" or judge(samples, 100)[0] == "pass"


def test_a_mode_counts_comparisons_and_authority_counts_routes():
    outcomes = {"match": 1, "mends": 2, "agrees": 4, "lags": 8, "unjudged": 16, "error": 32}

    assert Samples.of(outcomes, "mode") == Samples(good=1, errors=32)
    assert Samples.of(outcomes, "authority") == Samples(good=15, errors=32)
