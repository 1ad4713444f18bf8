"""The `@check` decorator, and what a check yields: a `CheckResult`, or an `Unknown`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID

from governance.census.counters import Hashes
from governance.census.planes import Planes
from governance.datasets.locations import Claim
from governance.i18n import Translatable
from governance.models import CensusPart, Dataset, Severity, Workspace
from storage.errors import StorageError
from storage.messages import _

Facts = dict[str, Any]
Scope = CensusPart.Scope


@dataclass(frozen=True)
class Subject:
    """What a finding is about. Its `key` identifies it from one census to the next."""

    key: str
    name: Translatable
    workspace_id: UUID | None = None
    dataset_id: UUID | None = None

    @classmethod
    def dataset(cls, dataset: Dataset) -> Self:
        return cls(str(dataset.id), dataset.name, dataset.workspace_id, dataset.id)

    @classmethod
    def table(cls, claim: Claim, planes: Planes) -> Self:
        return cls(claim.location, claim.name, planes.tenant_of(claim), claim.dataset_id)

    @classmethod
    def tenant(cls, workspace: Workspace) -> Self:
        return cls(str(workspace.id), workspace.slug, workspace.id)


@dataclass(frozen=True)
class CheckResult:
    """A fault, with what each plane says. `index` is the database, and none holds row values."""

    subject: Subject
    summary: Translatable
    index: Facts = field(default_factory=dict)
    catalog: Facts = field(default_factory=dict)
    bucket: Facts = field(default_factory=dict)
    # What it is counted under when there are too many to name, and how many it stands for.
    group: Subject | None = None
    weight: int = 1
    # A hash of each object or lost file, where it stands for those.
    members: Hashes = field(default_factory=list)

    @property
    def evidence(self) -> dict[str, Facts]:
        return {"index": self.index, "catalog": self.catalog, "bucket": self.bucket}


@dataclass(frozen=True)
class Unknown:
    """What could not be read: one subject, or with none, everything that the check looks at."""

    subject: Subject | None
    plane: str
    reason: Translatable

    @property
    def summary(self) -> str:
        return _("Unknown: {reason}").format(reason=self.reason)

    @classmethod
    def because(cls, error: StorageError, subject: Subject | None = None) -> Self:
        return cls(subject, error.plane, str(error))


CheckFunction = Callable[[Planes], Iterable[CheckResult | Unknown]]


@dataclass(frozen=True)
class CheckReport:
    results: list[CheckResult]
    unknowns: list[Unknown]

    @property
    def seen(self) -> int:
        return sum(result.weight for result in self.results)

    @property
    def count(self) -> int | None:
        return None if self.unknowns else self.seen


@dataclass(frozen=True)
class Check:
    kind: str
    severity: Severity
    # What people call one such finding.
    title: str
    meaning: str
    remedy: str
    function: CheckFunction
    # The parts of a census that run it, each on its own share. With none, `Scope.ESTATE` does.
    scopes: tuple[Scope, ...]
    # It cannot tell about a table that moves while the census runs. Any scope implies it.
    reads_tables: bool = False
    # Without this, `carbon survey` runs it too.
    needs_database: bool = True
    # It cannot be right while an attached estate's mapping is wrong.
    needs_mapping: bool = True

    def run(self, planes: Planes) -> CheckReport:
        report = CheckReport([], [])
        try:
            for seen in self.function(planes):
                if isinstance(seen, Unknown):
                    report.unknowns.append(seen)
                else:
                    report.results.append(seen)
        except StorageError as error:
            report.unknowns.append(Unknown.because(error))
        return report


REGISTERED: list[Check] = []


def check(
    kind: str,
    severity: Severity,
    *scopes: Scope,
    title: str = "",
    meaning: str,
    remedy: str,
    **options: bool,
) -> Callable[[CheckFunction], Check]:
    """Registers a function that yields the findings of one kind. `Check` has the options.

    With no scope it runs once a census. With `Scope.TABLES` it runs on each batch of datasets and
    tables, and with `Scope.PREFIX` on each range of the bucket's keys.
    """

    def register(function: CheckFunction) -> Check:
        named = Check(kind, severity, title or kind, meaning, remedy, function, scopes, **options)
        REGISTERED.append(named)
        return named

    return register


def each_dataset(
    datasets: Iterable[Dataset], examine: Callable[[Dataset], CheckResult | None]
) -> Iterator[CheckResult | Unknown]:
    """Examines each dataset. One that cannot be read is unknown, and does not hide the others."""
    for dataset in datasets:
        try:
            if result := examine(dataset):
                yield result
        except StorageError as error:
            yield Unknown.because(error, Subject.dataset(dataset))
