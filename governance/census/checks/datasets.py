"""Datasets that came into being round the gate."""

from collections.abc import Iterator

from governance.census.check import CheckResult, Subject, check
from governance.census.milestones.births import ungoverned
from governance.census.planes import Planes
from governance.models import Severity


@check(
    "ungoverned-birth",
    Severity.MEDIUM,
    meaning="A dataset appeared after Carbon took over, and not through the gate.",
    remedy=(
        "Find the code that made it with `carbon ratchet check --json`, and have it use the gate. "
        "Then drop the dataset, or accept this finding."
    ),
)
def ungoverned_birth(planes: Planes) -> Iterator[CheckResult]:
    for dataset in ungoverned().select_related("project").order_by("name", "id"):
        yield CheckResult(
            Subject.dataset(dataset),
            "It was not there when Carbon took over, and the gate has no record of its birth.",
            index={
                "kind": dataset.kind,
                "substrate": dataset.storage_backend,
                "says_created_at": dataset.created_at,
                "took_over_at": planes.installation.took_over_at,
            },
        )
