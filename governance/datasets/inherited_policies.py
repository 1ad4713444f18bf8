"""Passes the policies of a table's sources on to the table, so that deriving it frees nothing."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from uuid import UUID

from governance.access.policies import exempts, policies_on, policy_names
from governance.access.restrictions import Rule, restriction_on, rules_on
from governance.datasets.columns import declared_names
from governance.datasets.hashed_values import writers_of
from governance.datasets.inherited_tags import through_views
from governance.datasets.policies import Origin, Use, cover, same
from governance.models import Dataset, Policy, Principal
from governance.refusals import PolicyBound
from storage.messages import _
from storage.rows.masks import HASH, NULL


@dataclass(frozen=True)
class Derivation:
    """How a new table comes from one source. Both mappings are by the new table's column names."""

    source: Dataset
    # The source's column that each holds unchanged.
    copied: Mapping[str, str]
    # Those that each is computed from.
    computed: Mapping[str, Set[str]] = field(default_factory=dict)
    # Whether each new row tells only of source rows that have its copied values.
    is_row_by_row: bool = True


@dataclass
class InheritedPolicy:
    policy: Policy
    origin: str
    masks: dict[str, str]
    # The column for each name in the policy's filter. One that is left out closes the table.
    tested: dict[str, str]

    def put_on(self, dataset_id: UUID) -> None:
        masked = [name for name, mask in self.masks.items() if mask == self.policy.mask]
        columns = {Use.MASKED: same(masked), Use.COMPUTED: same(self.masks.keys() - masked)}
        cover(self.policy, dataset_id, self.origin, columns | {Use.TESTED: self.tested})

    def is_kept_by(self, rule: Rule) -> bool:
        are_masked = all(rule.masks.get(name) in (mask, NULL) for name, mask in self.masks.items())
        return are_masked and (bool(rule.fault) or rule.tested == self.tested)


def inherited_policies(
    derivations: Iterable[Derivation], *, read_by: Principal | None = None
) -> list[InheritedPolicy]:
    """Leaves out the policies that bind `read_by`, since its read has applied them already."""
    found: dict[UUID, InheritedPolicy] = {}
    for derivation in derivations:
        policies = policies_on(derivation.source.id)
        policies = policies.filter(exempts(read_by)) if read_by else policies
        rules = rules_on(derivation.source, policies)
        for rule in [*rules, *(_kept_from_writers(derivation.source, read_by) if read_by else ())]:
            new = _inherited(rule, derivation)
            if (other := found.get(rule.policy.id)) is not None:
                new.masks |= other.masks
                new.tested = new.tested if new.tested == other.tested else {}
                new.origin = new.origin if new.origin == other.origin else Origin.DERIVED
            found[rule.policy.id] = new
        for policy in _testing_masked(derivation.source, read_by) if read_by else ():
            found[policy.id] = InheritedPolicy(policy, Origin.TAGGED, {}, {})
    return [each for each in found.values() if each.masks or each.policy.filter]


def policies_by_column_name(
    sources: Iterable[Dataset], names: Collection[str]
) -> list[InheritedPolicy]:
    """For a table whose maker only names its sources: a column copies theirs of its name."""

    def by_name(source: Dataset) -> Derivation:
        theirs = {name.casefold(): name for name in declared_names(source)}
        return Derivation(
            source, {n: theirs[n.casefold()] for n in names if n.casefold() in theirs}
        )

    return inherited_policies(map(by_name, through_views(sources)))


def require_kept(dataset: Dataset, inherited: Iterable[InheritedPolicy]) -> None:
    """Refuses rows for a table that has not their policies: a crash could leave them without."""
    rules = {rule.policy.id: rule for rule in rules_on(dataset, policies_on(dataset.id))}
    for each in inherited:
        if not (each.policy.id in rules and each.is_kept_by(rules[each.policy.id])):
            why = _(
                "The policy {policy} holds for these rows, and {dataset} does not apply it to the "
                "same columns. Create a new table, which takes the policy with it."
            )
            raise PolicyBound(why.format(policy=each.policy, dataset=dataset), [each.policy.name])


def _kept_from_writers(source: Dataset, author: Principal) -> Iterator[Rule]:
    """Yields the inherited hashes that must pass on, or the source's writers could read them."""
    if (restriction := restriction_on(source, author)) is None:
        return
    writers = Principal.objects.filter(id__in=writers_of([source.id])).exclude(id=author.id)
    for rule in restriction.rules:
        hashes = rule.origin == Origin.DERIVED and HASH in rule.masks.values()
        if hashes and any(rule.policy.name in policy_names(source.id, each) for each in writers):
            tests_masked = restriction.masks.keys() & rule.tested.values()
            yield replace(rule, tested={}) if tests_masked else rule


def _testing_masked(source: Dataset, author: Principal) -> list[Policy]:
    """Lists the tags' filters that would test what the author saved masked, and so lose rows."""
    if (restriction := restriction_on(source, author)) is None:
        return []
    masked = restriction.masks.keys()
    ids = [rule.policy.id for rule in restriction.rules if masked & rule.tested.values()]
    return list(Policy.objects.filter(id__in=ids).exclude(tag=""))


def _inherited(rule: Rule, derivation: Derivation) -> InheritedPolicy:
    policy, copied = rule.policy, derivation.copied
    is_by_tag = rule.origin == Origin.TAGGED and not policy.filter
    masks = {name: rule.masks[column] for name, column in copied.items() if column in rule.masks}
    if is_by_tag and not policy.column:  # The tag passes too, and masks these.
        masks = {name: mask for name, mask in masks.items() if mask != policy.mask}
    masks |= {name: NULL for name, read in derivation.computed.items() if read & rule.masks.keys()}
    tested = {}
    if derivation.is_row_by_row and not rule.fault:
        copies = {column: name for name, column in reversed(list(copied.items()))}
        tested = {name: copies[column] for name, column in rule.tested.items() if column in copies}
    return InheritedPolicy(policy, Origin.TAGGED if is_by_tag else Origin.DERIVED, masks, tested)
