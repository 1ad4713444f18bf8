"""The admin site that frames every page: its login, its navigation and its assets."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.templatetags.static import static
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise
from unfold.sites import UnfoldAdminSite

from governance.admin.login import LoginForm
from governance.estate.attachment import current_mode
from governance.models import Decision


@dataclass(frozen=True)
class Link:
    title: StrOrPromise
    icon: str
    route: str
    args: tuple[str, ...] = ()

    @property
    def url(self) -> str:
        return reverse(self.route, args=self.args)


NAVIGATION = {
    _("Govern"): [
        Link(_("Overview"), "space_dashboard", "console:overview"),
        Link(_("Decisions"), "gavel", "console:decisions"),
        Link(_("Phases"), "stairs", "console:phases"),
        Link(_("Programmes"), "trending_up", "console:programmes"),
        Link(_("Ports"), "alt_route", "console:ports"),
    ],
    _("Evidence"): [
        Link(_("Findings"), "report", "console:findings"),
        Link(_("Exposure"), "grid_on", "console:exposure"),
        Link(_("Drift"), "compare_arrows", "console:drift"),
        Link(_("Censuses"), "fact_check", "console:censuses"),
    ],
    _("Estate"): [
        Link(_("Datasets"), "table", "console:datasets"),
        Link(_("SQL"), "terminal", "console:sql"),
        Link(_("Tenants"), "domain", "console:tenants"),
        Link(_("Storage"), "hard_drive", "console:storage"),
        Link(_("Attachment"), "cable", "console:attachment"),
    ],
    _("Access"): [
        Link(_("Principals"), "group", "console:principals"),
        Link(_("Grants"), "verified_user", "console:grants"),
        Link(_("Tokens"), "key", "console:tokens"),
        Link(_("Storage keys"), "lock_open", "console:keys"),
        Link(_("Access events"), "receipt_long", "console:access-events"),
    ],
    _("Records"): [
        Link(_("Audit log"), "history", "console:audit"),
        Link(_("Notices"), "notifications", "console:notices"),
        Link(_("All records"), "database", "admin:app_list", ("governance",)),
    ],
}


class ConsoleSite(UnfoldAdminSite):
    # An unknown address is 404, not an invitation to log in.
    final_catch_all_view = False
    login_form = LoginForm

    def extra_context(self, context: dict[str, Any], request: HttpRequest) -> dict[str, Any]:
        links = [link for group in NAVIGATION.values() for link in group]
        above = [link for link in links if request.path.startswith(link.url)]
        return context | {
            "site_title": "Carbon",
            "site_url": None,
            "site_favicons": [{"rel": "icon", "href": static("console/carbon.svg")}],
            "show_history": False,
            "single_sign_on": bool(settings.OIDC_ISSUER),
            "styles": [static("console/console.css")],
            "scripts": [static("console/console.js")],
            "estate_mode": current_mode(),
            "navigation": NAVIGATION,
            "here": max(above, key=lambda link: len(link.url)),
            "pending_decisions": Decision.objects.filter(state=Decision.State.PENDING).count,
        }

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """The admin's own form would leave no audit record."""
        return redirect("console:password", request.user.pk)


site = ConsoleSite()
