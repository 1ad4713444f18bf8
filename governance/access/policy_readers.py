"""Says who reads the tables under a policy, and what one principal sees of a table and why."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Exists, OuterRef, Q, QuerySet

from governance.access import places
from governance.access.grants import ByGrant
from governance.access.policies import policies_covering, policies_on
from governance.access.policy_facts import OwnValues, policy_facts
from governance.access.privileges import SATISFIED_BY, allows
from governance.access.reach import grants_of, reaching_dataset
from governance.access.restrictions import Restriction, Rule, rules_on
from governance.models import Coverage, Dataset, Grant, Policy, Principal, Privilege, Tag
from governance.refusals import Forbidden, NoRows
from storage.messages import _, join

READING = SATISFIED_BY[Privilege.TABLE_READ_DATA]


def readers_of(tables: QuerySet[Dataset]) -> dict[Principal, list[Dataset]]:
    """Lists for each active person and service the tables that it may read, in two queries."""
    grants = Grant.objects.filter(
        reaching_dataset(), privilege__in=READING, principal__is_active=True
    )
    held: dict[UUID, list[Dataset]] = defaultdict(list)
    for table in tables.annotate(holders=ArraySubquery(grants.values("principal"))):
        for holder in table.holders:
            held[holder].append(table)
    found = {}
    for reader in covered_by(Principal.objects.filter(id__in=held)).prefetch_related("groups"):
        theirs = {table for each in (reader, *reader.groups.all()) for table in held[each.id]}
        found[reader] = sorted(theirs, key=str)
    return found


def covered_by(principals: QuerySet[Principal]) -> QuerySet[Principal]:
    """Lists the active people and services that are among these, or in one of their groups."""
    active = Principal.objects.filter(is_active=True)
    groups = active.filter(id__in=principals, members=OuterRef("id"))
    readers = active.exclude(kind=Principal.Kind.GROUP).order_by("name")
    return readers.filter(Q(id__in=principals) | Exists(groups))


def readers_bound(policy: Policy, tables: QuerySet[Dataset]) -> list[Principal]:
    exempt = set(covered_by(policy.exempt.all()))
    return [reader for reader in readers_of(tables) if reader not in exempt]


def bound_by_others(tables: QuerySet[Dataset], name: str) -> Callable[[Principal, Dataset], bool]:
    """Returns a test of whether a policy other than this one binds a reader on one of these."""
    others = ArraySubquery(policies_covering().exclude(name=name).values("id"))
    covering = dict(tables.values_list("id", others))
    policies = Policy.objects.filter(id__in={each for ids in covering.values() for each in ids})
    exempt = {policy.id: set(covered_by(policy.exempt.all())) for policy in policies}
    return lambda reader, table: any(
        reader not in exempt.get(each, ()) for each in covering.get(table.id, ())
    )


@dataclass(frozen=True)
class AppliedPolicy:
    rule: Rule
    # Why it covers the table.
    because: str
    # The principal itself or one of its groups. None if the policy binds it.
    exempt_as: Principal | None

    @property
    def masked(self) -> list[tuple[str, str]]:
        return list(self.rule.masks.items())


@dataclass(frozen=True)
class EffectiveAccess:
    dataset: Dataset
    principal: Principal
    grants: list[ByGrant]
    policies: list[AppliedPolicy]
    own: OwnValues
    # A filter's values are for those who have a role.
    shows_filters: bool

    @property
    def restriction(self) -> Restriction:
        binding = [each.rule for each in self.policies if not each.exempt_as]
        return Restriction(self.dataset, binding, self.own)

    @property
    def is_bound(self) -> bool:
        return bool(self.restriction.rules)

    @property
    def rows(self) -> str:
        granted = [each.grant.privilege for each in self.grants]
        if self.restriction.fault or not allows(self.principal, granted, Privilege.TABLE_READ_DATA):
            return "none"
        return "filtered" if self.restriction.filters else "all"


def effective_access(
    dataset: Dataset, principal: Principal, *, actor: Principal
) -> EffectiveAccess:
    """Explains a principal's access to a dataset that the actor may describe."""
    require_may_explain(principal.name, actor=actor)
    if dataset.kind == Dataset.Kind.VIEW:
        why = _(
            "{view} is a view: it shows what its reader may see of the tables that it reads. Ask "
            "about those, which its lineage lists."
        )
        raise NoRows(why.format(view=dataset))
    reaching = ArraySubquery(grants_of(principal).filter(reaching_dataset()).values("id"))
    ids = Dataset.objects.filter(id=dataset.id).values_list(reaching, flat=True).get()
    held = Grant.objects.filter(id__in=ids).select_related("principal").order_by("privilege")
    scopes = places.find_places(each.scope_id for each in held)
    grants = [
        ByGrant(
            each, scopes[each.scope_id], each.principal if each.principal != principal else None
        )
        for each in held
    ]
    theirs = [principal, *principal.groups.filter(is_active=True).order_by("name")]
    facts, applied = policy_facts(dataset.id, principal), []
    for rule in rules_on(dataset, policies_on(dataset.id).prefetch_related("exempt")):
        exempt_as = next((each for each in theirs if each in rule.policy.exempt.all()), None)
        applied.append(AppliedPolicy(rule, _because(rule, facts.tags, dataset), exempt_as))
    return EffectiveAccess(dataset, principal, grants, applied, facts.own, bool(actor.role))


def require_may_explain(name: str, *, actor: Principal) -> None:
    if name != actor.name and not actor.role:
        raise Forbidden(_("Without a role, you may ask only what you yourself see."))


def _because(rule: Rule, tags: list[Tag], dataset: Dataset) -> str:
    if rule.origin == Coverage.Origin.NAMED:
        return _("It names this table.")
    if rule.origin == Coverage.Origin.DERIVED:
        return _("This table was derived from one that it covers.")
    tag = rule.policy.tag
    return join(" ", [_tagged(each, dataset) for each in tags if each.name == tag])


def _tagged(tag: Tag, dataset: Dataset) -> str:
    if tag.column:
        return _("The column {column} has the tag {tag}.").format(column=tag.column, tag=tag)
    if tag.scope_id == dataset.id:
        return _("This table has the tag {tag}.").format(tag=tag)
    return _("A schema that it lies in has the tag {tag}.").format(tag=tag)
