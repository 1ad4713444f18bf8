"""The list of datasets, and the page of one."""

from django.db.models import Count
from django.http import Http404, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django_filters import FilterSet

from governance.access.privileges import visible_datasets
from governance.admin.exports import exported, named
from governance.admin.fields import (
    by_nature,
    choice_filter,
    identifier_filter,
    search_filter,
    tenant_filter,
)
from governance.admin.frame import REFUSALS, Request, listing, render
from governance.admin.sections import SECTIONS
from governance.models import Dataset, Finding, Substrate, Tier
from governance.refusals import as_refusal
from governance.templatetags.console import nature

COLUMNS = named(
    "id",
    "name",
    "kind",
    "tier",
    "row_count",
    "size_bytes",
    "created_at",
    tenant="project.workspace.slug",
    catalog="schema.catalog.name",
    schema="schema.name",
    substrate="storage_backend",
    lives_as=nature,
)


class DatasetFilters(FilterSet):
    q = search_filter("name")
    tenant = tenant_filter("project__workspace")
    substrate = identifier_filter(_("Substrate"), Substrate.values, field_name="storage_backend")
    kind = choice_filter(_("Kind"), Dataset.Kind.values)
    tier = identifier_filter(_("Tier"), Tier.values)
    lives = choice_filter(_("Lives as"), ["native", "mirror"], method=by_nature)


def index(request: Request) -> HttpResponseBase:
    datasets = visible_datasets(request.user).with_related().with_seal().order_by("name", "id")
    shown = listing(request, DatasetFilters, datasets)
    troubled = Finding.objects.filter(state=Finding.State.OPEN, dataset__in=list(shown["page"]))
    counts = dict(troubled.values_list("dataset").annotate(Count("id")))
    rows = [(dataset, counts.get(dataset.id)) for dataset in shown["page"]]
    return exported(request, shown, COLUMNS) or render(
        request, "datasets/index", _("Datasets"), rows=rows, **shown
    )


def show(request: Request, dataset: str, section: str = "summary") -> HttpResponse:
    found = get_object_or_404(
        visible_datasets(request.user).with_related().with_oracle(), id=dataset
    )
    sections = {slug: each for slug, each in SECTIONS.items() if each.applies(found)}
    if section not in sections:
        raise Http404
    query = [request.GET] if sections[section].queried else []
    try:
        content = sections[section].read(found, request.user, *query)
    except REFUSALS as error:  # The rest of the page still stands.
        content = {"refusal": as_refusal(error)}
    return render(
        request,
        "datasets/show",
        found.name,
        dataset=found,
        sections=sections.values(),
        section=sections[section],
        **content,
    )
