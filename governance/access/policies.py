"""Defines which policies cover a table, and whom they bind. Every way to its rows asks here."""

from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Exists, Expression, OuterRef, Q, QuerySet
from django.db.models.lookups import Exact

from governance.access.reach import reaching_dataset
from governance.models import Coverage, Dataset, Policy, Principal, Tag, compiled
from governance.refusals import PolicyBound
from storage.messages import _, join, ngettext
from storage.prepared import fetch_row

Exemption = Policy.exempt.through


def policies_covering(path: str = "") -> QuerySet[Policy]:
    """Lists those on the table that the outer query has at `path`: by name, descent or tag."""
    coverages = Coverage.objects.filter(
        policy=OuterRef("id"), dataset=OuterRef(OuterRef(path + "id"))
    )
    tags = Tag.objects.filter(reaching_dataset(path, depth=2), name=OuterRef("tag"))
    return Policy.objects.filter(
        Exact(OuterRef(path + "kind"), Dataset.Kind.TABLE.value),
        Exists(coverages.exclude(origin=Coverage.Origin.TAGGED.value)) | Exists(tags),
        workspace=OuterRef(path + "project__workspace"),
    )


def exempts(principal: Principal | Expression) -> Exists:
    """A condition on policies: they exempt the principal, or one of its active groups."""
    member: Any = principal
    groups = Principal.objects.filter(members=member, is_active=True)
    theirs = Q(principal=principal) | Q(principal__in=groups)
    return Exists(Exemption.objects.filter(theirs, policy=OuterRef("id")))


def policies_binding(principal: Principal | Expression, path: str = "") -> QuerySet[Policy]:
    return policies_covering(path).filter(~exempts(principal))


def policies_sql(principal_column: str, dataset_column: str) -> str:
    """Returns SQL for the array of the names of the policies that bind a principal on a dataset."""
    binding = policies_binding(compiled.outer(principal_column))
    names = ArraySubquery(binding.order_by("name").values("name"))
    return compiled.subquery(compiled.dataset_at(dataset_column).values_list(names))


_NAMES = f"SELECT {policies_sql('%%(principal)s', '%%(dataset)s')}"


def policy_names(dataset_id: UUID, principal: Principal) -> list[str]:
    row = fetch_row(_NAMES, {"principal": principal.id, "dataset": dataset_id})
    return row[0] if row and row[0] else []


def policies_on(dataset_id: UUID) -> QuerySet[Policy]:
    covering = Dataset.objects.filter(id=dataset_id).values_list(
        ArraySubquery(policies_covering().values("id")), flat=True
    )
    ids: Any = covering.first()
    return Policy.objects.filter(id__in=ids or ()).order_by("name")


def tables_under(policy: Policy) -> QuerySet[Dataset]:
    covered = Exists(policies_covering().filter(id=policy.id))
    return Dataset.objects.live().filter(covered, project__workspace=policy.workspace_id)


def the_policies(names: Sequence[str]) -> str:
    named = ngettext("the policy {names}", "the policies {names}", len(names))
    return named.format(names=join(", ", names))


def bound_refusal(
    principal: Principal, table: object, policies: Sequence[str], to: str
) -> PolicyBound:
    why = _(
        "{principal} may not {action}: on {table} it is bound by {policies}. Ask "
        "somebody who is exempt, or propose `set-policy` to exempt it."
    )
    named = the_policies(policies)
    return PolicyBound(
        why.format(principal=principal, action=to, table=table, policies=named), policies
    )


def refuse_if_bound(principal: Principal, dataset: Dataset, to: str) -> None:
    if policies := policy_names(dataset.id, principal):
        raise bound_refusal(principal, dataset, policies, to)


def hides_rows(principal: Principal) -> Exists:
    """A condition on datasets: a filter binds the principal there."""
    return Exists(policies_binding(principal).exclude(filter=""))


def hide_row_counts(datasets: Iterable[Dataset], principal: Principal) -> None:
    """Makes the count and size unknown, of each loaded table of which a filter hides rows."""
    by_id = {each.id: each for each in datasets}
    filtered = Dataset.objects.filter(hides_rows(principal), id__in=by_id)
    for each in filtered.values_list("id", flat=True):
        by_id[each].row_count = by_id[each].size_bytes = None
