"""`Kind`, the base of every kind of decision. The package's docstring says how to add one."""

from abc import abstractmethod
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field, ValidationError

from governance.decisions import costs
from governance.decisions.plan import Plan, differences
from governance.decisions.targets import Target
from governance.models import Decision, Principal
from governance.refusals import Invalid
from storage.messages import _
from storage.rows import masks

KINDS: dict[str, type["Kind"]] = {}

# By param: datasets or decisions, as a queryset, or else names.
Choices = dict[str, Iterable[Any]]

# One line that PostgreSQL can store.
Text = Annotated[str, Field(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f]*$")]

# Pydantic's messages have no translation. These replace its commonest, by the error's type.
PARAM_ERRORS = {
    "extra_forbidden": _("This kind of decision takes no such param."),
    "missing": _("This field is required."),
    "literal_error": _("Use one of {expected}."),
    "enum": _("Use one of {expected}."),
    "uuid_parsing": _("Enter a valid UUID."),
    "int_parsing": _("Enter a whole number."),
    "int_type": _("Enter a whole number."),
    "int_from_float": _("Enter a whole number."),
    "less_than": _("It must be less than {lt}."),
    "greater_than_equal": _("The least is {ge}."),
    "less_than_equal": _("The most is {le}."),
    "too_short": _("Give {min_length} or more."),
    "too_long": _("Give {max_length} or fewer."),
    "string_too_long": _("Use {max_length} characters or fewer."),
    "string_pattern_mismatch": _("It must match {pattern}."),
    "value_error": _("{error}."),
}
# Says in words what a pattern asks for.
PATTERN_ERRORS = {masks.PATTERN: _("Use null, hash, year, or last1 to last16.")}


class Kind(BaseModel, frozen=True, extra="forbid"):
    kind: ClassVar[str]  # Its name in the API. Setting one registers the class in `KINDS`.
    label: ClassVar[str]  # Its name for people.
    # A long one is applied by the worker, and must be able to start again after a crash.
    long: ClassVar[bool] = False
    # `inverse` takes back whatever part of it stands, so even one that failed may be undone.
    undone_in_parts: ClassVar[bool] = False
    # One that is only about who governs, and on what record, is open to an observer too.
    touches_estate: ClassVar[bool] = True
    # One that needs an approval of its own is never a step of a plan.
    may_be_a_step: ClassVar[bool] = True
    # It counts rows of the table `object`. Those whom a policy binds there are not shown its
    # figures, its outcome, or the guards of these names. Nor may it be a step, which shows them.
    counts_rows: ClassVar[bool] = False
    row_guards: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @classmethod
    def choices(cls) -> Choices:
        """What a form offers for its params: only what a proposal could name now."""
        return {}

    @abstractmethod
    def title(self) -> str: ...

    def validate_proposal(self) -> None:
        """Refuses params that make no sense, so that they are never filed."""

    def check_previewer(self, user: Principal) -> None:
        """Refuses someone who may see its preview only by filing the proposal."""

    def stored_params(self) -> dict[str, Any]:
        """The params as a record keeps them. They must parse to a kind that does the same."""
        return self.model_dump(mode="json")

    def waiting_period(self) -> timedelta:
        """For how long after its approval it is only scheduled, and can be cancelled."""
        return timedelta(0)

    def is_long(self) -> bool:
        """Whether the worker applies it. Asked once, when it is about to be applied."""
        return self.long

    def cost(self) -> int:
        """About how many rows `plan` reads: see `costs`. It is 0 if that opens no table."""
        return 0

    def is_heavy(self) -> bool:
        return self.cost() > costs.MAX_IN_REQUEST

    def may_run_for(self, user: Principal) -> bool:
        """Whether a page may run its guards itself. A viewer's visit opens no table."""
        return self.cost() <= (costs.MAX_IN_REQUEST if user.is_operator else 0)

    def targets(self) -> list[Target]:
        """What its guards rely on and it changes. Approvals with one in common take turns."""
        return [Target(self.kind)]

    def lock(self) -> None:
        """Holds back writers, from the last run of the guards until the change commits.

        It is not called for a long one, which takes its own locks as it goes.
        """

    @abstractmethod
    def plan(self) -> Plan:
        """Returns its guards and preview, from evidence read now. Changes nothing."""

    def changed_since(self, decision: Decision, plan: Plan) -> list[str]:
        """Says how the evidence differs from the proposal's. Any difference makes that stale."""
        return differences(decision.preview["evidence"], plan.preview.evidence)

    @abstractmethod
    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any] | None:
        """Makes the change, in the transaction that records it. Returns what is worth keeping.

        A `note` in that becomes the decision's note: say there what it left undone.
        """

    def inverse(self, decision: Decision) -> "Kind | None":
        """The decision that would undo this one, if that changed anything. See `undo`."""
        return None


def parse(kind: str, params: Any) -> Kind:
    if kind not in KINDS:
        why = _("There is no such kind. Use one of {kinds}.")
        raise Invalid(why.format(kinds=", ".join(sorted(KINDS))), field="kind")
    try:
        return KINDS[kind].model_validate(params)
    except ValidationError as error:
        fields: dict[str, list[str]] = {}
        for fault in error.errors():
            name = ".".join(map(str, ("params", *fault["loc"])))
            context = fault.get("ctx", {})
            known = PATTERN_ERRORS.get(context.get("pattern", ""), PARAM_ERRORS.get(fault["type"]))
            why = known.format(**context) if known else f"{fault['msg']}."
            fields.setdefault(name, []).append(why)
        raise Invalid.of(fields) from None


def kind_of(decision: Decision) -> Kind:
    return parse(decision.kind, decision.params)
