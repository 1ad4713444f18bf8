"""Checks on any dataset: that it came through the gate, and that its rows fit its columns."""

from collections import Counter
from collections.abc import Iterator

from django.db import transaction

from governance.census.check import CheckResult, Scope, Subject, Unknown, check, each_dataset
from governance.census.milestones.programmes import ungoverned
from governance.census.planes import Planes
from governance.census.row_checks import cached
from governance.estate import cursors
from governance.models import Dataset, Severity
from storage.errors import BadRequest
from storage.messages import _, ngettext
from storage.rows.shape import Shape

MAX_POSITIONS = 20


@check(
    "stored-misfit",
    Severity.HIGH,
    Scope.TABLES,
    title=_("Rows that do not fit their columns"),
    meaning=_(
        "A PostgreSQL row has a value with no lossless reading as its column's type, so reads of "
        "that column are refused and the dataset cannot be synced."
    ),
    remedy=_("Correct each row in PostgreSQL, or by an upsert if rows have keys; or delete it."),
)
def stored_misfit(planes: Planes) -> Iterator[CheckResult | Unknown]:
    with_rows = (d for d in planes.datasets if not d.native and d.id in planes.with_postgres_rows)
    return each_dataset(with_rows, cached("stored-misfit", planes, _misfits_of, with_table=False))


@transaction.atomic
def _misfits_of(dataset: Dataset) -> CheckResult | None:
    try:
        shape = Shape.from_json(dataset.shape)
    except BadRequest:
        return None  # With no columns there is nothing to fit.
    columns, positions = Counter[str | None](), list[int]()
    with cursors.fetches(dataset.id, shape, shape) as found:
        for fetch in found:
            # Only the top of a path: a member's name may be a key of the row's own.
            columns.update(_column(error.column, shape) for _, error in fetch.misfits)
            positions += [at for at, _ in fetch.misfits[: MAX_POSITIONS - len(positions)]]
    if not columns:
        return None
    count = columns.total()
    summary = ngettext(
        "One row does not fit its columns, at position {position}.",
        "{n} rows do not fit their columns, the first at position {position}.",
        count,
    )
    return CheckResult(
        Subject.dataset(dataset),
        summary.format(position=positions[0]),
        index={"rows": count, "columns": sorted(filter(None, columns)), "positions": positions},
    )


def _column(path: str | None, shape: Shape) -> str | None:
    if path is None or path in shape.names:
        return path
    return next(name for name in shape.names if path.startswith(f"{name}."))


@check(
    "ungoverned-birth",
    Severity.MEDIUM,
    title=_("Dataset created outside Carbon"),
    meaning=_("A dataset appeared after Carbon took over, and not through the gate."),
    remedy=_(
        "Find the code that made it with `carbon ratchet check --json`, and have it use the "
        "gate. Then drop the dataset, or accept this finding."
    ),
)
def ungoverned_birth(planes: Planes) -> Iterator[CheckResult]:
    for dataset in ungoverned().select_related("project").order_by("name", "id"):
        yield CheckResult(
            Subject.dataset(dataset),
            _("It was not there when Carbon took over, and the gate has no record of its birth."),
            index={
                "kind": dataset.kind,
                "substrate": dataset.storage_backend,
                "says_created_at": dataset.created_at,
                "took_over_at": planes.installation.took_over_at,
            },
        )
