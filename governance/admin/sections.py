"""The tabs of a dataset's page. Each is one function here and one template, named for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.access.grants import who_can
from governance.admin.timelines import timeline_of
from governance.admin.views.access_events import EventFilters
from governance.admin.views.comparison import quarantined
from governance.admin.views.engines import has_table, metadata_of
from governance.admin.views.lineage import lineage_tab
from governance.admin.views.routes import routing_of
from governance.admin.views.storage import storage_of
from governance.datasets.lineage import nameable_ancestors
from governance.door.handle import open_dataset
from governance.models import (
    AccessEvent,
    Dataset,
    Finding,
    Principal,
    Privilege,
    QuarantinedRow,
    Substrate,
)
from storage.rows.codec import to_records

MAX_SHOWN = 50

Context = dict[str, Any]
Read = Callable[..., Context]  # of a dataset, the user and, if `queried`, the URL's query


@dataclass(frozen=True)
class Section:
    slug: str
    title: StrOrPromise
    applies: Callable[[Dataset], bool]
    read: Read
    queried: bool

    @property
    def template(self) -> str:
        return f"console/datasets/sections/{self.slug}.html"


SECTIONS: dict[str, Section] = {}


def section(
    title: StrOrPromise,
    applies: Callable[[Dataset], bool] = lambda dataset: True,
    queried: bool = False,
) -> Callable[[Read], Read]:
    def register(read: Read) -> Read:
        SECTIONS[read.__name__] = Section(read.__name__, title, applies, read, queried)
        return read

    return register


def _is_table(dataset: Dataset) -> bool:
    return dataset.kind == Dataset.Kind.TABLE


def _is_routed(dataset: Dataset) -> bool:
    return _is_table(dataset) and dataset.storage_backend in (Substrate.POSTGRES, Substrate.ICEBERG)


@section(_("Summary"))
def summary(dataset: Dataset, user: Principal) -> Context:
    provenance = dataset.provenance
    ids = provenance.sources if provenance else ()
    known = nameable_ancestors([dataset], actor=user).get(dataset.id, {})
    return {
        "findings": Finding.objects.filter(dataset=dataset, state=Finding.State.OPEN).worst_first(),
        "provenance": provenance,
        "sources": [known[source] for source in ids if source in known],
        "unnamed": sum(source not in known for source in ids),
    }


@section(_("Rows"), _is_table)
def rows(dataset: Dataset, user: Principal) -> Context:
    first = open_dataset(dataset.id, actor=user).read(limit=MAX_SHOWN)
    values = [list(record.values()) for record in to_records(first.rows)]
    return {"first": first, "columns": first.rows.column_names, "values": values}


@section(_("Route"), _is_routed)
def route(dataset: Dataset, user: Principal) -> Context:
    return routing_of(dataset)


@section(_("Iceberg"), lambda dataset: _is_routed(dataset) and has_table(dataset))
def iceberg(dataset: Dataset, user: Principal) -> Context:
    return metadata_of(dataset)


@section(_("Storage"), lambda dataset: _is_routed(dataset) and has_table(dataset))
def storage(dataset: Dataset, user: Principal) -> Context:
    return storage_of(dataset)


@section(_("Comparison"), lambda dataset: dataset.native)
def comparison(dataset: Dataset, user: Principal) -> Context:
    return {"quarantine": quarantined(user, QuarantinedRow.objects.filter(dataset=dataset))}


@section(_("Writes"), _is_table)
def writes(dataset: Dataset, user: Principal) -> Context:
    transactions = dataset.transactions.order_by("-created_at").prefetch_related("syncs")
    return {"transactions": transactions[:MAX_SHOWN], "total": transactions.count()}


@section(_("Access"))
def access(dataset: Dataset, user: Principal) -> Context:
    filters = EventFilters(queryset=AccessEvent.objects.none())
    return {"holders": who_can(Privilege.TABLE_READ_DATA, dataset), "filters": filters.form}


@section(_("Lineage"), queried=True)
def lineage(dataset: Dataset, user: Principal, query: QueryDict) -> Context:
    return lineage_tab(dataset, user, query)


@section(_("Timeline"))
def timeline(dataset: Dataset, user: Principal) -> Context:
    return {"timeline": timeline_of(dataset)}
