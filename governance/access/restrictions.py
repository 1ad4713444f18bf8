"""Works out what policies do to a table, in terms of the columns that it has now."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from governance.access.policies import policy_names
from governance.access.policy_facts import OwnValues, PolicyFacts, policy_facts
from governance.models import (
    Coverage,
    CoveredColumn,
    Dataset,
    Policy,
    Principal,
    SavedColumn,
    Tag,
    TrackedColumn,
)
from governance.refusals import PolicyBound
from storage.catalog import Json
from storage.errors import BadRequest
from storage.messages import _
from storage.rows import masks
from storage.rows.filter_columns import columns_in, renamed
from storage.rows.filters import parse_filter
from storage.rows.masks import Masks
from storage.rows.shape import Shape
from storage.tables.restricted_selection import RestrictedSelection

Use = CoveredColumn.Use


@dataclass
class Rule:
    """One policy on one table."""

    policy: Policy
    origin: str = Coverage.Origin.TAGGED
    masks: dict[str, str] = field(default_factory=dict)
    # The column that each name in the policy's filter stands for.
    tested: dict[str, str] = field(default_factory=dict)
    filter: str = ""
    # Why it cannot be applied. Those whom it binds then read nothing.
    fault: str = ""
    tracked: list[TrackedColumn] = field(default_factory=list)
    # The columns that it hashes, and whose values are hashes already.
    saved: set[str] = field(default_factory=set)

    @property
    def hashed(self) -> set[str]:
        return {name for name, mask in self.masks.items() if mask == masks.HASH} - self.saved

    def mask(self, name: str, mask: str, shape: Shape) -> None:
        if name in shape.names:
            is_fit = masks.fits(mask, shape.columns[shape.names.index(name)])
            _add_mask(self.masks, name, mask if is_fit else masks.NULL)


@dataclass(frozen=True)
class Restriction:
    """What one principal sees of a table: the rows that pass every filter, masked."""

    dataset: Dataset
    rules: Sequence[Rule]
    own: OwnValues
    hash_key: bytes = field(default=b"", repr=False)

    @property
    def policies(self) -> tuple[str, ...]:
        return tuple(rule.policy.name for rule in self.rules)

    @cached_property
    def masks(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for rule in self.rules:
            for name, mask in rule.masks.items():
                _add_mask(found, name, masks.SAVED if name in rule.saved else mask)
        return found | dict.fromkeys(self.own_columns, masks.NULL)

    @property
    def own_columns(self) -> set[str]:
        """Those where the principal would learn the hash of a value that it chose."""
        hashed = {name for rule in self.rules if self.own.is_writer for name in rule.hashed}
        saved = {name for rule in self.rules for name in rule.saved & self.own.saved}
        return (hashed | saved) - self.named_columns

    @property
    def named_columns(self) -> set[str]:
        """Those that a policy names. Their hashes are shown to writers: that took a decision."""
        named = (rule for rule in self.rules if rule.origin == Coverage.Origin.NAMED)
        return {name for rule in named for name in rule.masks}

    @property
    def filters(self) -> list[str]:
        return sorted({rule.filter for rule in self.rules if rule.filter})

    @property
    def fault(self) -> str:
        return next((rule.fault for rule in self.rules if rule.fault), "")

    @cached_property
    def digest(self) -> str:
        seen = (self.dataset.id, self.dataset.shape, sorted(self.masks.items()), self.filters)
        return hashlib.sha256(ascii((*seen, bool(self.fault))).encode()).hexdigest()[:32]

    def shape(self, whole: Shape) -> Shape:
        return Masks(self.masks).shape(whole)

    def selection(
        self, whole: Shape, columns: Sequence[str] | None = None, where: str | None = None
    ) -> RestrictedSelection:
        if self.fault:
            raise PolicyBound(self.fault, self.policies)
        keyed = Masks(self.masks, self.hash_key)
        return RestrictedSelection(whole, columns, where, keyed, self.filters)

    def agrees_with(self, metadata: Json) -> bool:
        """Whether the table still calls the covered columns what the dataset calls them."""
        return all(
            column.name_in(metadata) == (None if column.dropped else column.name)
            for rule in self.rules
            for column in rule.tracked
            if column.field_id is not None
        )


def restriction_on(dataset: Dataset, principal: Principal) -> Restriction | None:
    """Returns None if no policy binds the principal there."""
    if not policy_names(dataset.id, principal):  # The shorter query is enough for most reads.
        return None
    facts = policy_facts(dataset.id, principal)
    rules = rules_on(dataset, facts.binding, facts)
    return Restriction(dataset, rules, facts.own, facts.hash_key) if rules else None


def rules_on(
    dataset: Dataset, policies: Iterable[Policy], facts: PolicyFacts | None = None
) -> list[Rule]:
    """Applies policies that cover the table."""
    if not (policies := list(policies)):
        return []
    facts, shape = facts or policy_facts(dataset.id), _shape(dataset)
    return [_rule(policy, facts, dataset, shape) for policy in policies]


def _rule(policy: Policy, facts: PolicyFacts, dataset: Dataset, shape: Shape) -> Rule:
    origin, covered = facts.coverages.get(policy.id, (Coverage.Origin.TAGGED, []))
    rule = Rule(policy, origin)
    rule.tracked = [each.column for each in covered if each.column]
    if policy.mask:
        for each in covered:
            if each.use != Use.TESTED:
                mask = policy.mask if each.use == Use.MASKED else masks.NULL
                # A column that takes the name of a dropped one is masked in its place.
                rule.mask(each.column.name if each.column else each.name, mask, shape)
        _mask_tagged(rule, [tag for tag in facts.tags if tag.name == policy.tag], shape)
        _mask_saved(rule, facts.saved)
    if policy.filter:
        rule.tested = {name: name for name in columns_in(policy.filter)}
        if policy.id in facts.coverages:
            rule.tested = {
                each.name: each.column.name
                for each in covered
                if each.use == Use.TESTED and each.column and not each.column.dropped
            }
        _set_filter(rule, dataset, shape)
    rule.fault = rule.fault or _vanished(rule, dataset, shape)
    return rule


def _vanished(rule: Rule, dataset: Dataset, shape: Shape) -> str:
    """An application may rename a column in PostgreSQL, where only its name tells which it is."""
    by_name = (each.name for each in rule.tracked if each.field_id is None and not each.dropped)
    if not (gone := sorted(set(by_name) - set(shape.names))):
        return ""
    why = _(
        "The policy {policy} masks {columns}, which {dataset} no longer declares, and may hold "
        "under another name. So those whom it binds read nothing there. Propose `set-policy` "
        "again, or tag the new column and propose `remove-tag` for the old one."
    )
    return why.format(policy=rule.policy, columns=", ".join(gone), dataset=dataset)


def _mask_tagged(rule: Rule, tags: list[Tag], shape: Shape) -> None:
    """Masks each column that has the tag. On a table or a schema, it stands for every column."""
    for tag in tags:
        names: Sequence[str] = [rule.policy.column] if rule.policy.column else shape.names
        if tag.column:
            names = [tag.column.name]
            rule.tracked.append(tag.column)
        for name in names:
            rule.mask(name, rule.policy.mask, shape)


def _mask_saved(rule: Rule, saved: list[SavedColumn]) -> None:
    """A hash of a hash, or another mask of one, would look right and match nothing."""
    for each in saved:
        if mask := rule.masks.get(name := each.column.name):
            rule.tracked.append(each.column)
            if each.is_intact and mask == masks.HASH:
                rule.saved.add(name)
            elif each.is_intact or mask == masks.HASH:
                rule.masks[name] = masks.NULL


def _set_filter(rule: Rule, dataset: Dataset, shape: Shape) -> None:
    policy = rule.policy
    columns = columns_in(policy.filter)
    if all(rule.tested.get(name) in shape.names for name in columns):
        # Its error would quote the filter's values, which the reader may not be shown.
        with suppress(BadRequest):
            parse_filter(text := renamed(policy.filter, rule.tested), shape)
            rule.filter = text
            return
    why = _(
        "The policy {policy} filters rows by {columns}, which {dataset} lacks, has dropped, or "
        "holds in another form. So those whom it binds read nothing there. Propose `set-policy` "
        "or `remove-policy`."
    )
    rule.fault = why.format(policy=policy, columns=", ".join(columns), dataset=dataset)


def _add_mask(found: dict[str, str], name: str, mask: str) -> None:
    """Two different masks give null: either might show what the other hides."""
    found[name] = mask if found.get(name, mask) == mask else masks.NULL


def _shape(dataset: Dataset) -> Shape:
    """The door reads no table whose columns it does not understand, so none need a mask."""
    try:
        return Shape.from_json(dataset.shape)
    except BadRequest:
        return Shape(())
