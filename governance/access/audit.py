"""Writes and reads the audit log."""

from collections.abc import Iterable
from typing import Any

from django.db import connection
from django.db.models import Model, QuerySet

from governance.access.places import full_name
from governance.models import AuditRecord, Principal, Schema


def record(action: str, subject: Model, *, actor: Principal, **detail: Any) -> None:
    record_each(action, [subject], actor=actor, **detail)


def record_each(action: str, subjects: Iterable[Model], *, actor: Principal, **detail: Any) -> None:
    assert connection.in_atomic_block, "A change and its record commit together."
    records = (
        AuditRecord(
            actor=actor,
            action=action,
            subject_type=subject._meta.model_name or "",
            subject_id=str(subject.pk),
            subject=str(subject),
            # A schema's row goes when it is dropped, and nothing else would say where it lay.
            detail=detail | {"place": full_name(subject)}
            if isinstance(subject, Schema)
            else detail,
        )
        for subject in subjects
    )
    AuditRecord.objects.bulk_create(records, batch_size=1000)


def timeline(subject: Model) -> QuerySet[AuditRecord]:
    records = AuditRecord.objects.filter(subject_id=str(subject.pk))
    return records.select_related("actor").order_by("-at")
