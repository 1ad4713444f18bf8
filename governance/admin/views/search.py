"""The page of the search box."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from governance.admin.frame import Request, render
from governance.admin.search import search
from governance.refusals import Invalid

LONGEST = 200


def show(request: Request) -> HttpResponse:
    text = request.GET.get("q", "").strip()
    if len(text) > LONGEST:
        raise Invalid(_("Search for at most %d characters.") % LONGEST, field="q")
    groups = search(text, request.user) if text else []
    by_id = [hit for group in groups for hit in group.hits if hit.id == text.lower()]
    if by_id and not request.htmx:
        return redirect(by_id[0].url)
    return render(request, "search", _("Search"), text=text, groups=groups, longest=LONGEST)
