"""Withholds what a decision tells of a table's rows from those whom a policy binds there.

The record keeps all of it. Whatever shows a decision to somebody shows what `shown_to` returns.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any
from uuid import UUID

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Exists, OuterRef, Q, QuerySet

from governance.access.policies import exempts, policies_covering
from governance.decisions.kind import KINDS
from governance.models import Dataset, Decision, Policy, Principal, SavedColumn
from governance.refusals import GuardFailed, Stale
from storage.catalog import Json
from storage.messages import _
from storage.rows.masks import HASH

WITHHELD = _(
    "A policy binds you on this table, so all that depends on its rows is withheld: counts, "
    "advice, some guards and the outcome. Somebody who is exempt sees them."
)
CAUSE_WITHHELD = _(
    "The cause may tell of rows that a policy hides from you. Look at the guards on the decision's "
    "page, or ask somebody who is exempt. In a copy that was made under a mask, an erasure must "
    "filter by a column that was not masked."
)
# The lines of a preview that are there only if some row matches.
COUNTING = ("erase", "expire")


def table_of(decision: Decision) -> UUID | None:
    """Returns the table whose rows it counts, if it is of such a kind."""
    kind = KINDS.get(decision.kind)
    return UUID(decision.params["object"]) if kind and kind.counts_rows else None


def withholding(table: UUID, reader: Principal | None = None) -> list[str]:
    """Names the policies that keep the table's counts from the reader, or from somebody."""
    names = ArraySubquery(_withholding(reader).order_by("name").values("name"))
    found: Any = Dataset.objects.filter(id=table).values_list(names, flat=True).first()
    return found or []


def _withholding(reader: Principal | None) -> QuerySet[Policy]:
    """Those on the outer query's table, and each `hash` of its tenant if it holds saved hashes.

    An erasure finds a value among those, so its count would confirm a guess.
    """
    saved = SavedColumn.objects.filter(column__dataset=OuterRef(OuterRef("id")))
    tenant = OuterRef("project__workspace")
    hashing = Policy.objects.filter(Exists(saved), workspace=tenant, mask=HASH)
    policies = policies_covering() | hashing
    return policies.filter(~exempts(reader)) if reader else policies


def is_bound(reader: Principal, decision: Decision) -> bool:
    return bool((table := table_of(decision)) and withholding(table, reader))


def binding(reader: Principal) -> Q:
    """`is_bound`, as a condition on decisions."""
    counting = Q(kind__in=[name for name, kind in KINDS.items() if kind.counts_rows])
    named = Decision.objects.filter(counting).values_list("params__object", flat=True)
    bound = Dataset.objects.filter(Exists(_withholding(reader)), id__in=set(named))
    return counting & Q(params__object__in=[str(each.id) for each in bound.only("id")])


def shown_to(reader: Principal, decision: Decision) -> Decision:
    return withheld(decision) if is_bound(reader, decision) else decision


def shown_to_anybody(decision: Decision) -> Decision:
    """For a notice, whose readers are not known."""
    table = table_of(decision)
    return withheld(decision) if table and withholding(table) else decision


def withheld(decision: Decision) -> Decision:
    """Returns a copy that is the same whichever rows match. Do not save it."""
    shown = copy(decision)
    shown.is_withheld, shown.outcome = True, {}
    shown.guards = open_guards(decision, decision.guards)
    shown.latest_guards = open_guards(decision, decision.latest_guards or ())
    shown.preview = decision.preview | {
        "summary": KINDS[decision.kind].__doc__,
        "changes": [each for each in decision.preview["changes"] if each["action"] not in COUNTING],
        "harms": [],
        "figures": {},
        "recommendation": "review",
        "advice": WITHHELD,
        "evidence": {},
    }
    if note_tells_of_rows(decision):
        shown.note = CAUSE_WITHHELD
    return shown


def open_guards(decision: Decision, guards: Iterable[Json]) -> list[Json]:
    return [each for each in guards if each["name"] not in KINDS[decision.kind].row_guards]


def note_tells_of_rows(decision: Decision) -> bool:
    return decision.state in ("stale", "failed") and table_of(decision) is not None


@contextmanager
def without_causes(reader: Principal, decision: Decision) -> Iterator[None]:
    """Rewords the refusals of an approval."""
    try:
        yield
    except (GuardFailed, Stale) as refusal:
        if is_bound(reader, decision):
            raise type(refusal)(CAUSE_WITHHELD) from None
        raise
