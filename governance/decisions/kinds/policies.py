"""The decisions that set and remove a policy."""

from abc import ABC
from collections.abc import Iterator
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Q, QuerySet
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from governance.access.policy_readers import covered_by
from governance.access.principals import find_principal
from governance.access.restrictions import rules_on
from governance.datasets.policies import Origin, remove_policy, set_policy, terms_of, with_terms
from governance.datasets.tags import clean_tag, tagged_datasets
from governance.decisions.kind import Choices, Kind, Text
from governance.decisions.plan import MAX_NAMED, Change, Guard, Plan, some_of
from governance.decisions.policy_previews import Effect, preview_of, tokens_harm
from governance.decisions.targets import Target
from governance.decisions.undo import require_unchanged
from governance.models import Dataset, Decision, Policy, Principal, Workspace, Writer
from governance.refusals import Invalid
from storage.errors import BadRequest
from storage.messages import _
from storage.rows import masks
from storage.rows.filter_columns import check_grammar
from storage.rows.filters import MAX_FILTER_LENGTH, parse_filter
from storage.rows.shape import Shape, no_such_column

# One at a time, with the decisions that make somebody exempt.
POLICIES = Target("policies")
MAX_EXEMPT = 1000

Filter = Annotated[str, Field(min_length=1, max_length=MAX_FILTER_LENGTH, pattern=r"^[^\x00]*$")]


class PolicyKind(Kind, ABC, frozen=True):
    touches_estate = False

    workspace: Text
    name: Annotated[str, Field(pattern=r"^\w[\w .:/+-]{0,99}$")]

    def targets(self) -> list[Target]:
        return [POLICIES]

    def inverse(self, decision: Decision) -> Kind | None:
        was, left = decision.outcome["was"], decision.outcome["left"]
        name = _("policy {name}").format(name=self.name)
        now = Effect.of(self._existing()).describe()
        require_unchanged(name, left=Effect(left, Dataset.objects.none()).describe(), now=now)
        if was == left:
            return None
        removal = RemovePolicy(workspace=self.workspace, name=self.name, object=None)
        return SetPolicy.model_validate(was) if was else removal

    def _tenant(self) -> Workspace:
        if found := Workspace.objects.filter(slug=self.workspace).first():
            return found
        why = _("There is no tenant {workspace!r}.")
        raise Invalid(why.format(workspace=self.workspace), field="params.workspace")

    def _existing(self) -> Policy | None:
        return with_terms().filter(workspace=self._tenant(), name=self.name).first()

    def _terms(self) -> dict[str, Any]:
        return terms_of(policy) if (policy := self._existing()) else {}


class SetPolicy(PolicyKind, frozen=True):
    __doc__ = _(
        "Masks columns or filters rows, on a table or under a tag, for all but those whom it "
        "exempts. It replaces the tenant's policy of the same name."
    )
    kind = "set-policy"
    label = _("Set a policy")

    tag: Text | None = Field(None, description=_("Give a tag or a dataset."))
    object: UUID | None = None
    column: Text | None = Field(
        None, description=_("The one to mask. Under a tag, leave it out to mask all that have it.")
    )
    mask: Annotated[str, Field(pattern=masks.PATTERN)] | None = Field(
        None, description=_("null, hash, year, or last1 to last16 for the last characters.")
    )
    filter: Filter | None = Field(
        None, description=_("The rows that stay visible, such as region = 'EU'.")
    )
    except_: list[Text] = Field(
        [],
        alias="except",
        max_length=MAX_EXEMPT,
        description=_("The principals and groups that see everything, one on each line."),
    )

    @model_serializer(mode="wrap")
    def _as_given(self, usual: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name.removesuffix("_"): value for name, value in usual(self).items()}

    @classmethod
    def choices(cls) -> Choices:
        tenants = Workspace.objects.order_by("slug").values_list("slug", flat=True)
        return {"workspace": tenants, "object": Dataset.objects.tables()}

    def title(self) -> str:
        return _("Set the policy {name} of {workspace}").format(**vars(self))

    def validate_proposal(self) -> None:
        if (self.tag is None) == (self.object is None):
            raise Invalid(_("Give a tag or a dataset."), field="params.tag")
        if not (self.mask or (self.filter and not self.column)):
            why = _('Give a mask, a filter or both. A column needs a mask; write "null" as text.')
            raise Invalid(why, field="params.mask")
        if self.mask and self.object and not self.column:
            raise Invalid(_("Name the column to mask."), field="params.column")
        for field, problem in self._misfits():
            raise Invalid(problem, field=f"params.{field}")

    def plan(self) -> Plan:
        existing, problems = self._existing(), [problem for __, problem in self._misfits()]
        yes = _("Its columns exist, and its mask and filter fit them.")
        guard = Guard.that(_("It fits its table"), not problems, yes=yes, no=some_of(problems))
        terms = self.model_dump(mode="json") | {"tag": self._tag() or None}
        terms["except"] = sorted({each.name for each in self._exempt()})
        before, after = Effect.of(existing), Effect(terms, self._tables(existing))
        preview = preview_of(self.name, before, after)
        newly_exempt = covered_by(after.named).exclude(id__in=covered_by(before.named))
        harms = [*self._surprises(existing, after.tables), *self._unreached(after.tables)]
        if harms := [*harms, *self._writers_harm(after), *tokens_harm(newly_exempt)]:
            preview = preview.warning_of(harms, figures={}, evidence={}, advice="")
        return Plan(guards=[guard], preview=preview.unless_idle() if self.tag else preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        was = self._terms()
        set_policy(
            self._tenant(),
            self.name,
            tag=self._tag(),
            dataset=self._dataset(),
            column=self.column or "",
            mask=self.mask or "",
            filter=self.filter or "",
            exempt=self._exempt(),
            actor=actor,
        )
        return {"was": was, "left": self._terms()}

    def _tag(self) -> str:
        return clean_tag(self.tag, "params.tag") if self.tag else ""

    def _exempt(self) -> list[Principal]:
        return [find_principal(name, "params.except") for name in self.except_]

    def _dataset(self) -> Dataset | None:
        if self.object is None:
            return None
        datasets = Dataset.objects.filter(
            kind=Dataset.Kind.TABLE, project__workspace=self._tenant()
        )
        if found := datasets.with_related().filter(id=self.object).first():
            return found
        why = _("{workspace} has no such table. For a view, put the policy on what it reads.")
        raise Invalid(why.format(workspace=self.workspace), field="params.object")

    def _tables(self, existing: Policy | None) -> QuerySet[Dataset]:
        covered = tagged_datasets(self._tag()) if self.tag else Q(id=self.object)
        if existing:
            covered |= Q(id__in=existing.coverages.filter(origin=Origin.DERIVED).values("dataset"))
        tables = Dataset.objects.live().filter(kind=Dataset.Kind.TABLE)
        return tables.filter(covered, project__workspace=self._tenant())

    def _misfits(self) -> Iterator[tuple[str, str]]:
        """Yields each param that cannot be applied, and why."""
        dataset, shape = self._dataset(), None
        if dataset and dataset.status == Dataset.Status.DELETED:
            # Its policy may still cover derived tables, whose exemptions can change.
            held, given = self._terms(), self.model_dump(mode="json")
            if any(held.get(name) != given[name] for name in ("object", "column", "filter")):
                yield "object", _("{dataset} was just dropped.").format(dataset=dataset)
            return
        try:
            shape = Shape.from_json(dataset.shape) if dataset else None
            if self.filter:
                parse_filter(self.filter, shape) if shape else check_grammar(self.filter)
        except BadRequest as error:
            yield "filter" if shape or not dataset else "object", str(error)
        if shape and self.column and self.mask:
            if self.column not in shape.names:
                yield "column", no_such_column(self.column, shape.names)
            elif not masks.fits(self.mask, shape.select([self.column]).columns[0]):
                why = _(
                    "The mask {mask} does not fit the type of {column}. The mask null fits all."
                )
                yield "mask", why.format(mask=self.mask, column=self.column)

    def _unreached(self, tables: QuerySet[Dataset]) -> Iterator[str]:
        """Says where its tag hides nothing."""
        if not (tag := self._tag()):
            return
        if not tables.exists():
            harm = _("No table has the tag {tag} yet, so nothing is hidden. Check its spelling.")
            yield harm.format(tag=tag)
        views = Dataset.objects.live().filter(
            kind=Dataset.Kind.VIEW, project__workspace=self._tenant()
        )
        if names := sorted(views.filter(tagged_datasets(tag)).values_list("name", flat=True)):
            harm = _(
                "These views have the tag, but a policy covers only tables. Check that what they "
                "read has it too: {names}."
            )
            yield harm.format(names=some_of(names))

    def _writers_harm(self, after: Effect) -> Iterator[str]:
        """Names the bound readers who may have chosen values that it would hash."""
        if self.mask != masks.HASH:
            return
        wrote = set(
            Writer.objects.filter(dataset__in=after.tables).values_list("principal", "dataset")
        )
        bound = after.bound().items()
        if names := [r.name for r, tables in bound if any((r.id, t.id) in wrote for t in tables)]:
            harm = _("These have written there, so they get null in place of hashes: {names}.")
            if self.object:
                harm = _("These have written there, and will learn their values' hashes: {names}.")
            yield harm.format(names=some_of(names))

    def _surprises(self, existing: Policy | None, tables: QuerySet[Dataset]) -> Iterator[str]:
        """Names the tagged tables where it will fail closed."""
        terms = {name: getattr(self, name) or "" for name in ("column", "mask", "filter")}
        draft, closed, nulled = Policy(name=self.name, tag=self._tag(), **terms), [], []
        if existing and existing.filter == self.filter:
            draft.id = existing.id
        for table in tables.order_by("name")[:MAX_NAMED] if self.tag else ():
            [rule] = rules_on(table, [draft])
            closed += [table.name] if rule.fault else []
            nulled += [f"{table}.{name}" for name, mask in rule.masks.items() if mask != self.mask]
        if closed:
            harm = _("Its filter does not fit these, so those it binds will read nothing: {names}.")
            yield harm.format(names=some_of(closed))
        if nulled:
            yield _("Its mask does not fit these, so they will be null: {names}.").format(
                names=some_of(nulled)
            )


class RemovePolicy(PolicyKind, frozen=True):
    __doc__ = _("Removes a policy, or takes it off one table that inherited it.")
    kind = "remove-policy"
    label = _("Remove a policy")

    object: UUID | None = Field(
        None,
        description=_("A table that was derived under it. Leave it out to remove it everywhere."),
    )

    @classmethod
    def choices(cls) -> Choices:
        policies = Policy.objects.order_by("name")
        return {
            "workspace": sorted(set(policies.values_list("workspace__slug", flat=True))),
            "name": policies.values_list("name", flat=True),
            "object": Dataset.objects.tables().filter(coverages__origin=Origin.DERIVED).distinct(),
        }

    def title(self) -> str:
        if dataset := self._only_from():
            return _("Take the policy {name} off {dataset}").format(name=self.name, dataset=dataset)
        return _("Remove the policy {name} of {workspace}").format(**vars(self))

    def validate_proposal(self) -> None:
        if not (guard := self._is_there()).passed:
            raise Invalid(
                guard.detail, field="params.object" if self._existing() else "params.name"
            )

    def plan(self) -> Plan:
        before, after = Effect.of(policy := self._existing()), Effect.of(None)
        if policy and self.object:
            stays = tagged_datasets(policy.tag) if policy.tag else Q(pk__in=[])
            after = Effect(before.terms, before.tables.filter(~Q(id=self.object) | stays))
        preview = preview_of(self.name, before, after)
        if dataset := self._only_from():
            note = _("Only a tag of its own will bring the policy back.")
            lift = Change.to(dataset, "free", note=note)
            preview = preview.model_copy(update={"changes": [lift, *preview.changes]})
        return Plan(guards=[self._is_there()], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        was, policy = self._terms(), self._existing()
        assert policy
        remove_policy(policy, only_from=self._only_from(), actor=actor)
        return {"was": was, "left": self._terms()}

    def _only_from(self) -> Dataset | None:
        return Dataset.objects.filter(id=self.object).first() if self.object else None

    def _is_there(self) -> Guard:
        policy, no = self._existing(), _("{workspace} has no policy {name}.").format(**vars(self))
        is_there = policy is not None
        if policy and self.object:
            inherited = policy.coverages.exclude(origin=Origin.NAMED)
            is_there = inherited.filter(dataset=self.object).exists()
            no = _("That table did not inherit the policy. Remove the policy, or the tag.")
        return Guard.that(_("The policy is there"), is_there, yes=_("It is."), no=no)
