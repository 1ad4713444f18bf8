"""Finds the audit records that changed who has access to some datasets."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from uuid import UUID

from django.db.models import F, Max, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, Concat

from governance.access.places import SEPARATOR
from governance.access.principal_history import changes_of
from governance.access.privileges import ancestry
from governance.models import AuditRecord, Dataset, DatasetQuerySet, Grant, Schema

GRANTS = Q(action__in=("granted", "revoked"))
STILL = datetime.max.replace(tzinfo=UTC)


def datasets_called(text: str) -> DatasetQuerySet:
    """Finds datasets, dropped ones too, by id, by part of a name, or by the end of a full name."""
    try:
        return Dataset.objects.filter(id=UUID(text))
    except ValueError:
        pass
    parts = ("project__workspace__slug", "schema__catalog__name", "schema__name", "name")
    dotted = Concat(
        *(each for part in parts for each in (Value("."), part)), output_field=TextField()
    )
    ending = "." + text.replace(SEPARATOR, ".").replace("/", ".")
    named = Q(name__icontains=text) | Q(dotted__iendswith=ending)
    return Dataset.objects.alias(dotted=dotted).filter(named)


def changing_access_to(datasets: QuerySet[Dataset]) -> Q:
    """A condition on audit records: they changed who has access to one of the datasets.

    Those are grants on it or on what it lay in, its moves, and changes to the grants' holders.
    """
    own = Q(subject_id__in=datasets.values(text=Cast("id", TextField())))
    above = _places_above(datasets)
    grants = GRANTS & (own | Q(subject_id__in=[*map(str, above)]))
    moves = dict(_moves(AuditRecord.objects.filter(own, action="renamed")))
    for move, former in moves.items():
        grants |= GRANTS & Q(subject_id__in=[*map(str, ancestry(former))], at__lt=move.at)

    # Somebody who holds no grant now held one until their last record, or until the last move.
    last = AuditRecord.objects.filter(grants).values_list("detail__principal").annotate(Max("at"))
    until = {name: max([at, *(move.at for move in moves)]) for name, at in last}
    holders = Grant.objects.filter(Q(scope_id__in=datasets.values("id")) | Q(scope_id__in=above))
    until |= dict.fromkeys(holders.values_list("principal__name", flat=True), STILL)
    return grants | Q(id__in=[*(move.id for move in moves), *_changes_to_holders(until)])


def _places_above(datasets: QuerySet[Dataset]) -> set[UUID]:
    """A grant on another tenant's schema reaches no dataset, even one that is filed there."""
    at_home = datasets.filter(schema__catalog__workspace=F("project__workspace"))
    schemas = Schema.objects.filter(id__in=at_home.values("schema"))
    tenants = datasets.values_list("project__workspace", flat=True).distinct()
    with_ancestry = schemas.select_related("catalog", "namespace")
    return {*tenants, *(place for schema in with_ancestry for place in ancestry(schema))}


def _moves(renames: QuerySet[AuditRecord]) -> Iterator[tuple[AuditRecord, Schema]]:
    """Yields each rename that changed the schema, with the schema that it left."""
    for record in renames:
        was, now = record.detail["was"], record.detail["now"]
        siblings = Schema.objects.filter(catalog__schemas__datasets=UUID(record.subject_id))
        former = [each for each in siblings if was.startswith(f"{each}.")]
        left = max(former, key=lambda schema: len(schema.name), default=None)
        if left and now != f"{left}.{record.subject}":
            yield record, left


def _changes_to_holders(until: Mapping[str, datetime]) -> Iterator[UUID]:
    """Yields the records by which somebody joined or left a holder, or was turned on or off."""
    theirs = Q(subject__in=list(until)) | Q(detail__groups__has_any_keys=list(until))
    records = AuditRecord.objects.filter(theirs, subject_type="principal", action="changed")
    for change in changes_of(records.values("subject_id")):
        record, affected = change.record, change.joined | change.left
        if change.before.active != change.after.active:
            affected |= {record.subject, *change.after.groups}
        if any(record.at <= until[name] for name in affected & until.keys()):
            yield record.id
