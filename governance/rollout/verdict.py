"""Judges a canary's step from its samples, with no access to the database."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from governance.models import Canary, Observation
from storage.messages import _

Outcome, Verdict = Observation.Outcome, Canary.Verdict

# Up to one error in a hundred reads is put down to outages, and not to the route.
TOLERATED_ERRORS = 0.01


@dataclass(frozen=True)
class Samples:
    good: int = 0
    errors: int = 0
    mismatches: int = 0
    discrepancies: int = 0

    @classmethod
    def of(cls, outcomes: Mapping[str, int], moves: Canary.Moves) -> Self:
        """A mode is judged on comparisons alone. Authority is not judged on them at all: a
        native's empty PostgreSQL side is no control."""
        errors = outcomes.get(Outcome.ERROR, 0)
        if moves == Canary.Moves.MODE:
            return cls(outcomes.get(Outcome.MATCH, 0), errors, outcomes.get(Outcome.MISMATCH, 0))
        discrepancies = outcomes.get(Outcome.DISCREPANCY, 0)
        judged = sum(outcomes.values()) - outcomes.get(Outcome.UNJUDGED, 0)
        return cls(judged - errors - discrepancies, errors, discrepancies=discrepancies)

    @property
    def total(self) -> int:
        return self.good + self.errors + self.mismatches + self.discrepancies


def judge(samples: Samples, needed: int) -> tuple[Canary.Verdict, str]:
    tolerated = TOLERATED_ERRORS * max(samples.total, needed) if samples.good else 0
    verdict = Verdict.FAIL
    if samples.discrepancies:
        why = _("{discrepancies} of {total} reads met a discrepancy.")
    elif samples.mismatches:
        why = _("{mismatches} of {total} reads were of a mirror whose sides differ.")
    elif samples.errors > tolerated:
        why = _("{errors} of {total} reads met an error in Iceberg.")
    elif samples.good < needed:
        verdict = Verdict.INCONCLUSIVE
        why = _("{good} of the {needed} fresh samples needed. Wait for traffic, or replay.")
    else:
        verdict, why = Verdict.PASS, _("{good} of {total} reads were good.")
    return verdict, why.format(**vars(samples), total=samples.total, needed=needed)
