"""What a census cannot vouch for, because it moved while the census ran.

A census lists one range of keys after another. A table that moves from a range still to be listed
into one that has been is met in neither.
"""

from collections.abc import Iterator
from uuid import UUID

from governance.census.check import Check, Scope, Subject, Unknown
from governance.census.checks import tables
from governance.models import AuditRecord, Binding, Census, Decision, FormerLocation, Relocation

REASON = "It was moved while the census ran. The next census will read it."


def is_affected(check: Check) -> bool:
    of_the_catalog = check in (tables.misplaced_table, tables.unlinked_table)
    return of_the_catalog or check.scopes != (Scope.ESTATE,)


def moved_during(census: Census) -> Iterator[Unknown]:
    """Each under both keys that its findings can have: its dataset's id, and its location."""
    # Those under way first: one that ends between the queries is then met twice, and not never.
    under_way = Relocation.objects.filter(decision__state=Decision.State.APPLYING)
    moves: list[tuple[str, UUID | None, str]] = []
    moves += under_way.values_list("target_location", "dataset", "dataset__name")
    ended = FormerLocation.objects.filter(left_at__gte=census.started_at)
    moves += ended.values_list("moved_to", "dataset", "dataset__name")
    handed_over = AuditRecord.objects.filter(action="reregistered", at__gte=census.started_at)
    for location in handed_over.values_list("detail__location", flat=True):
        bound = Binding.objects.filter(location=location)
        moves += bound.values_list("location", "dataset", "dataset__name") or [(location, None, "")]
    for location, dataset_id, name in moves:
        for key in {location, str(dataset_id or location)}:
            yield Unknown(Subject(key, name or location, None, dataset_id), "catalog", REASON)
