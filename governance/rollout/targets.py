"""Kinds of decision that act on one dataset."""

from abc import ABC
from uuid import UUID

from governance.decisions.kind import Kind
from governance.estate import rows
from governance.gate.commits import lock_for_write
from governance.models import Dataset
from governance.refusals import Invalid


class OnDataset(Kind, ABC, frozen=True):
    object: UUID

    def dataset(self) -> Dataset:
        if (
            dataset := Dataset.objects.tables()
            .placed()
            .with_oracle()
            .filter(id=self.object)
            .first()
        ):
            return dataset
        raise Invalid(f"There is no table {self.object}.", field="params.object")

    def lock(self) -> None:
        lock_for_write(self.dataset().id)
        rows.lock(self.object)
