"""Finding anything by part of its name, or by the start of its id."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import Case, Q, QuerySet, When
from django.db.models.functions import Length
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.access.privileges import visible_datasets, visible_findings, visible_workspaces
from governance.admin.fields import by_name_or_id
from governance.admin.site import NAVIGATION
from governance.admin.titles import title_of
from governance.language.prose import word
from governance.models import Dataset, Decision, Finding, Port, Principal, Severity

MAX_OF_A_KIND = 8
SERIOUS = Q(state=Finding.State.OPEN, severity__in=Severity.HIGH.and_worse())


@dataclass(frozen=True)
class Hit:
    name: StrOrPromise
    url: str
    about: StrOrPromise = ""
    state: str = ""
    id: str = ""


@dataclass(frozen=True)
class Group:
    title: StrOrPromise
    hits: list[Hit]
    # The list that has them all, where there are more than these.
    more: str = ""


@dataclass(frozen=True)
class Source:
    title: StrOrPromise
    # Of one's page. Its list's is the plural.
    route: str
    rows: Callable[[Principal], QuerySet[Any]]
    # The first is its name. The list's own search looks at the same.
    fields: tuple[str, ...]
    describe: Callable[[Any], tuple[str, str]]
    # Of those that match, the shortest name is the nearest, unless this says otherwise.
    order: tuple[Any, ...] = ()

    def search(self, text: str, user: Principal) -> Group:
        rows, name = self.rows(user), self.fields[0]
        order = (*self.order, Length(name), name, "pk")
        best = rows.filter(by_name_or_id(text, *self.fields)).order_by(*order)
        # Chosen before anything is joined to them, since every row may match.
        found = list(rows.filter(pk__in=best.values("pk")[: MAX_OF_A_KIND + 1]).order_by(*order))
        hits = [self._hit(each) for each in found[:MAX_OF_A_KIND]]
        whole = f"{reverse(f'{self.route}s')}?{urlencode({'q': text, 'state': ''})}"
        return Group(self.title, hits, whole if len(found) > len(hits) else "")

    def _hit(self, row: Any) -> Hit:
        url = reverse(self.route, args=[row.pk])
        name = title_of(row) if isinstance(row, Decision) else getattr(row, self.fields[0])
        return Hit(name, url, *self.describe(row), str(row.pk))


def _place(dataset: Dataset) -> tuple[str, str]:
    within = [dataset.schema.catalog, dataset.schema] if dataset.schema else []
    return " › ".join(map(str, [dataset.project.workspace, *within])), dataset.kind


def _trouble(finding: Finding) -> tuple[str, str]:
    return finding.kind, finding.severity if finding.state == Finding.State.OPEN else finding.state


SOURCES = [
    Source(
        _("Datasets"),
        "console:dataset",
        lambda user: visible_datasets(user).with_related(),
        ("name",),
        _place,
    ),
    Source(
        _("Tenants"),
        "console:tenant",
        visible_workspaces,
        ("slug", "name"),
        lambda tenant: (tenant.name, ""),
    ),
    Source(
        _("Ports"),
        "console:port",
        lambda user: Port.objects.all(),
        ("name",),
        lambda port: (port.description, ""),
    ),
    Source(
        _("Principals"),
        "console:principal",
        lambda user: Principal.objects.exclude(kind=Principal.Kind.SYSTEM),
        ("name",),
        lambda principal: (word(principal.role), principal.kind),
    ),
    Source(
        _("Decisions"),
        "console:decision",
        lambda user: Decision.objects.defer("preview", "guards"),
        ("title", "kind"),
        lambda decision: (decision.kind, decision.state),
        order=("-proposed_at",),
    ),
    Source(
        _("Findings"),
        "console:finding",
        visible_findings,
        ("subject", "kind"),
        _trouble,
        order=(Case(When(SERIOUS, then=0), When(state=Finding.State.CLOSED, then=2), default=1),),
    ),
]


def search(text: str, user: Principal) -> list[Group]:
    pages = [
        Hit(link.title, link.url, heading)
        for heading, links in NAVIGATION.items()
        for link in links
        if text.casefold() in link.title.casefold()
    ]
    groups = [Group(_("Pages"), pages), *(source.search(text, user) for source in SOURCES)]
    return [group for group in groups if group.hits]
