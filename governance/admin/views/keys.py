"""The storage keys that services say they hold."""

from django.db.models import Exists, OuterRef
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.admin.exports import exported, named
from governance.admin.fields import choice_filter, search_filter
from governance.admin.frame import Request, done, listing, render
from governance.census.key_reports import withdraw_report
from governance.models import ReportedKey

COLUMNS = named("service", "fingerprint", "scope", "works", "shared", "reported_at")


class KeyFilters(FilterSet):
    q = search_filter("service", "fingerprint")
    scope = choice_filter(_("Opens"), ReportedKey.Scope.values)


def index(request: Request) -> HttpResponseBase:
    twins = ReportedKey.objects.filter(fingerprint=OuterRef("fingerprint"))
    keys = ReportedKey.objects.annotate(shared=Exists(twins.exclude(id=OuterRef("id"))))
    shown = listing(request, KeyFilters, keys.order_by("service"))
    address = request.build_absolute_uri("/").rstrip("/")
    return exported(request, shown, COLUMNS) or render(
        request, "storage/keys", _("Storage keys"), address=address, **shown
    )


@require_POST
def withdraw(request: Request, key: str) -> HttpResponse:
    withdraw_report(get_object_or_404(ReportedKey, id=key), actor=request.user)
    return done(request, _("Withdrawn. The next census closes its findings."), "console:keys")
