"""Base classes for the kinds of decision about one dataset or one port, and their lookups."""

from abc import ABC
from uuid import UUID

from django.db.models import QuerySet

from governance.datasets.commits import lock_for_write
from governance.decisions import costs
from governance.decisions.kind import Choices, Kind, Text
from governance.decisions.plan import Guard
from governance.decisions.targets import PHASE, ROUTES, Target
from governance.estate import rows
from governance.models import Dataset, DatasetQuerySet, Installation, Phase, Port
from governance.models.datasets import NATIVE
from governance.refusals import Invalid
from storage.messages import _


def find_table(dataset_id: UUID) -> Dataset:
    if (
        dataset := Dataset.objects.tables()
        .with_related()
        .with_oracle()
        .filter(id=dataset_id)
        .first()
    ):
        return dataset
    why = _("There is no table {dataset} on postgres or iceberg.")
    raise Invalid(why.format(dataset=dataset_id), field="params.object")


def find_port(name: str) -> Port:
    if port := Port.objects.filter(name=name).first():
        return port
    raise Invalid(_("There is no port {name!r}.").format(name=name), field="params.port")


def tables() -> DatasetQuerySet:
    return Dataset.objects.tables().with_seal()


def in_postgres() -> DatasetQuerySet:
    return tables().exclude(NATIVE)


def port_names(ports: QuerySet[Port] | None = None) -> list[str]:
    return sorted(port.name for port in (Port.objects.all() if ports is None else ports))


def lock_both_sides(dataset_id: UUID) -> Dataset:
    lock_for_write(dataset_id)
    rows.lock(dataset_id)
    return find_table(dataset_id)


def phase_guard(needed: Phase) -> Guard:
    phase = Installation.current_phase()
    name = _("Phase {phase}").format(phase=needed)
    yes = _("The phase is {phase}.").format(phase=phase)
    no = _("{current} Enter {phase} first.").format(current=yes, phase=needed)
    return Guard.that(name, phase.reached(needed), yes=yes, no=no)


class OnDataset(Kind, ABC, frozen=True):
    object: UUID

    @classmethod
    def choices(cls) -> Choices:
        return {"object": tables()}

    def dataset(self) -> Dataset:
        return find_table(self.object)

    def cost(self) -> int:
        return costs.of_rows(Dataset.objects.filter(id=self.object))

    def targets(self) -> list[Target]:
        return [PHASE.shared, Target.of("dataset", self.object)]

    def lock(self) -> None:
        lock_both_sides(self.dataset().id)

    def invalid(self, why: str, field: str = "params.object") -> Invalid:
        """A refusal of the proposal, with the dataset's name for `{dataset}` in `why`."""
        return Invalid(why.format(dataset=self.dataset()), field=field)


class OnPort(Kind, ABC, frozen=True):
    port: Text

    @classmethod
    def choices(cls) -> Choices:
        return {"port": port_names()}

    def target(self) -> Port:
        return find_port(self.port)

    def targets(self) -> list[Target]:
        return [PHASE.shared, ROUTES, Target.of("port", self.port)]
