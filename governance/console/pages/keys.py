"""The storage keys that services say they hold."""

from collections import Counter

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from governance.census.keys import withdraw_report
from governance.console.frame import Request, done, render
from governance.models import ReportedKey


def index(request: Request) -> HttpResponse:
    keys = list(ReportedKey.objects.order_by("service"))
    holders = Counter(key.fingerprint for key in keys)
    return render(
        request,
        "storage/keys",
        _("Storage keys"),
        keys=[(key, holders[key.fingerprint] > 1) for key in keys],
        address=request.build_absolute_uri("/").rstrip("/"),
    )


@require_POST
def withdraw(request: Request, key: str) -> HttpResponse:
    withdraw_report(get_object_or_404(ReportedKey, id=key), actor=request.user)
    return done(request, _("Withdrawn. The next census closes its findings."), "console:keys")
