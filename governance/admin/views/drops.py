"""Dropping a dataset, with what depends on it shown first, and restoring it."""

from uuid import UUID

from django import forms
from django.http import HttpResponse, HttpResponseBase
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.access.privileges import describable_datasets, require, visible_dataset
from governance.admin.exports import exported, named
from governance.admin.fields import search_filter, tenant_filter
from governance.admin.frame import Request, bound, done, listing, objection, posted, render, submit
from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.lineage import dependents
from governance.datasets.placement import check_name
from governance.models import Drop, Privilege


class DropForm(forms.Form):
    purge = forms.BooleanField(label=_("Delete its bytes when the drop expires"), required=False)


def drop(request: Request, dataset: UUID) -> HttpResponse:
    found = visible_dataset(request.user, dataset)
    form = bound(request, DropForm)

    def act(purge: bool) -> HttpResponse:
        drop_object(found.id, purge=purge, actor=request.user)
        return done(request, _("Dropped %(name)s.") % {"name": found.name}, "console:drops")

    return submit(form, act) or render(
        request,
        "lineage/drop",
        _("Drop %(name)s") % {"name": found.name},
        dataset=found,
        form=form,
        reach=dependents(found, actor=request.user),
        days=Drop.KEPT_FOR.days,
        why_not=objection(require, request.user, Privilege.MANAGE, found),
    )


class DropFilters(FilterSet):
    q = search_filter("dataset__name")
    tenant = tenant_filter("dataset__project__workspace")


def index(request: Request) -> HttpResponseBase:
    kept = Drop.objects.filter(
        dataset__in=describable_datasets(request.user), expires_at__gt=timezone.now()
    ).select_related("dataset__project__workspace", "dataset__schema__catalog", "actor")
    shown = listing(request, DropFilters, kept.order_by("-dropped_at"))
    columns = named(
        "dataset_id",
        "dropped_at",
        "actor",
        "expires_at",
        "purge",
        name="dataset.name",
        tenant="dataset.project.workspace.slug",
    )
    return exported(request, shown, columns) or render(
        request, "lineage/drops", _("Dropped"), **shown
    )


class UndropForm(forms.Form):
    name = forms.CharField(required=False)


@require_POST
def undrop(request: Request, dataset: UUID) -> HttpResponse:
    if name := posted(request, UndropForm)["name"]:
        check_name(name)
    undrop_object(dataset, name=name, actor=request.user)
    return done(request, _("Restored."), "console:dataset", dataset)
