"""An object's timeline: its audit records, and those of the decisions that name it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Model, Q, QuerySet
from django.urls import reverse

from governance.access.audit_sentences import tell
from governance.i18n import translated
from governance.models import (
    AuditRecord,
    Canary,
    Dataset,
    Decision,
    Finding,
    Port,
    Principal,
    Schema,
    Workspace,
)
from storage.messages import _

MAX_SHOWN = 50
# A decision's work can leave a record for each table, which would crowd these out.
STEPS = ("proposed", *Decision.State, "plan-done", "plan-stopped", "plan-cancelled")
# The kinds of subject that have a page, with its route.
ROUTES = {
    Dataset: "console:dataset",
    Workspace: "console:tenant",
    Port: "console:port",
    Finding: "console:finding",
    Decision: "console:decision",
    Principal: "console:principal",
}


@dataclass(frozen=True)
class Event:
    at: datetime
    actor: Principal
    action: str
    sentence: str
    # What it was done to, unless that is the timeline's own subject.
    subject: str = ""
    url: str = ""
    text: str = ""
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Timeline:
    """The latest events, latest first."""

    about: Model
    events: list[Event]
    has_more: bool


def timeline_of(subject: Model) -> Timeline:
    records = about(subject, AuditRecord.objects.select_related("actor").order_by("-at"))
    if isinstance(subject, Decision):
        records = records.filter(action__in=STEPS)
    events = [_event(record, subject) for record in tell(records[: MAX_SHOWN + 1])]
    events += _unaudited(subject)
    events.sort(key=lambda event: event.at, reverse=True)
    if isinstance(subject, Decision):  # Its comments can be read nowhere else.
        return Timeline(subject, events, has_more=False)
    return Timeline(subject, events[:MAX_SHOWN], len(events) > MAX_SHOWN)


def about(subject: Model, records: QuerySet[AuditRecord]) -> QuerySet[AuditRecord]:
    ids = [pk for rows in _related(subject) for pk in rows.values_list("pk", flat=True)]
    # An undo may name nothing but the decision that it takes back.
    ids += Decision.objects.filter(undoes__in=ids).values_list("pk", flat=True)
    return records.filter(subject_id__in=[str(pk) for pk in (subject.pk, *ids)])


def url_of(record: AuditRecord) -> str:
    routes = {model._meta.model_name: route for model, route in ROUTES.items()}
    route = routes.get(record.subject_type)
    return reverse(route, args=[record.subject_id]) if route else ""


def _related(subject: Model) -> list[QuerySet[Any]]:
    decisions = Decision.objects.all()
    match subject:
        case Dataset():
            named = Q(params__contains={"object": str(subject.id)})
            return [decisions.filter(named | Q(params__contains={"objects": [str(subject.id)]}))]
        case Workspace():
            return [
                decisions.filter(params__contains={"workspace": subject.slug}),
                subject.catalogs.all(),
                Schema.objects.filter(catalog__workspace=subject),
            ]
        case Port():
            return [
                decisions.filter(params__contains={"port": subject.name}),
                decisions.filter(kind="add-port", params__contains={"name": subject.name}),
                Canary.objects.filter(port=subject.name),
            ]
        case Principal():
            return [decisions.filter(params__contains={"person": subject.name})]
    return []


def _event(record: AuditRecord, subject: Model) -> Event:
    detail, own = dict(record.detail), record.subject_id == str(subject.pk)
    return Event(
        record.at,
        record.actor,
        record.action,
        record.sentence,
        subject="" if own else translated(record.subject),
        url="" if own else url_of(record),
        text=translated(detail.pop("note", "")),
        detail=detail,
    )


def _unaudited(subject: Model) -> list[Event]:
    """Returns the events that have no audit record: comments, and what censuses saw."""
    if isinstance(subject, Decision):
        comments = subject.comments.select_related("author")
        said = _("{actor} commented.")
        return [
            Event(each.at, each.author, "commented", said.format(actor=each.author), text=each.text)
            for each in comments
        ]
    if not isinstance(subject, Finding):
        return []
    carbon = Principal.system()
    return [
        Event(
            change.census.finished_at or change.census.requested_at,
            carbon,
            "found it" if change.opened else "no longer found it",
            _("A census found it.") if change.opened else _("A census no longer found it."),
            subject=translated(change.census),
            url=reverse("console:census", args=[change.census_id]),
        )
        for change in subject.changes.select_related("census").order_by("-id")[: MAX_SHOWN + 1]
    ]
