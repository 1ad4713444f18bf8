"""The tabs of a dataset's page. Each is one function here and one template, named for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.access import audit
from governance.access.privileges import visible_datasets
from governance.console.pages.comparison import quarantined
from governance.door.handle import open_dataset
from governance.models import Dataset, Finding, Principal, QuarantinedRow
from storage.tables.codec import to_records

MOST_SHOWN = 50

Context = dict[str, Any]
Read = Callable[[Dataset, Principal], Context]


@dataclass(frozen=True)
class Section:
    slug: str
    title: StrOrPromise
    applies: Callable[[Dataset], bool]
    read: Read

    @property
    def template(self) -> str:
        return f"console/datasets/sections/{self.slug}.html"


SECTIONS: dict[str, Section] = {}


def section(
    title: StrOrPromise, applies: Callable[[Dataset], bool] = lambda dataset: True
) -> Callable[[Read], Read]:
    def register(read: Read) -> Read:
        SECTIONS[read.__name__] = Section(read.__name__, title, applies, read)
        return read

    return register


def _is_table(dataset: Dataset) -> bool:
    return dataset.kind == Dataset.Kind.TABLE


@section(_("Summary"))
def summary(dataset: Dataset, user: Principal) -> Context:
    provenance = dataset.provenance
    ids = provenance.sources if provenance else ()
    known = visible_datasets(user).in_bulk(ids)
    return {
        "findings": Finding.objects.filter(dataset=dataset, state=Finding.State.OPEN).worst_first(),
        "provenance": provenance,
        "sources": [(source, known.get(source)) for source in ids],
    }


@section(_("Rows"), _is_table)
def rows(dataset: Dataset, user: Principal) -> Context:
    first = open_dataset(dataset.id, actor=user).read(limit=MOST_SHOWN)
    values = [list(record.values()) for record in to_records(first.rows)]
    return {"first": first, "columns": first.rows.column_names, "values": values}


@section(_("Comparison"), lambda dataset: dataset.native)
def comparison(dataset: Dataset, user: Principal) -> Context:
    return {"quarantine": quarantined(user, QuarantinedRow.objects.filter(dataset=dataset))}


@section(_("Writes"), _is_table)
def writes(dataset: Dataset, user: Principal) -> Context:
    transactions = dataset.transactions.order_by("-created_at").prefetch_related("syncs")
    return {"transactions": transactions[:MOST_SHOWN], "total": transactions.count()}


@section(_("Timeline"))
def timeline(dataset: Dataset, user: Principal) -> Context:
    return {"timeline": audit.timeline(dataset)}
