"""The decision that moves a table's SQL to another engine."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from governance.datasets.commits import lock_for_write
from governance.decisions.kind import Choices, Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.undo import require_unchanged
from governance.models import Dataset, Decision, EngineChoice, Equivalence, Principal
from governance.rollout.kinds.base import OnDataset
from governance.sql.engines import DEFAULT, check_engine, installed
from governance.sql.equivalence import OLD_WAY
from governance.sql.gateway import engine_of
from storage.messages import _, clause

FRESH_FOR = timedelta(days=7)


class MoveSql(OnDataset, frozen=True):
    __doc__ = _(
        "Moves a table's SQL to another engine, once comparisons show that it answers the same."
    )
    kind = "move-sql"
    label = _("Run a table's SQL on another engine")

    engine: Text

    @classmethod
    def choices(cls) -> Choices:
        return super().choices() | {"engine": list(installed())}

    def title(self) -> str:
        title = _("Move the SQL of {dataset} to {engine}")
        return title.format(dataset=self.dataset(), engine=self.engine)

    def validate_proposal(self) -> None:
        check_engine(self.engine, "params.engine")
        dataset = self.dataset()
        if engine_of([dataset]) == self.engine:
            raise self.invalid(_("The SQL of {dataset} runs there already."), "params.engine")
        if dataset.native and self.engine == OLD_WAY:
            raise self.invalid(_("{dataset} has no rows in PostgreSQL."), "params.engine")

    def cost(self) -> int:
        return 0

    def lock(self) -> None:
        lock_for_write(self.dataset().id)

    def plan(self) -> Plan:
        dataset = self.dataset()
        now, evidence = engine_of([dataset]), self._evidence(dataset)
        equal = [each for each in evidence if each.verdict == Equivalence.Verdict.EQUAL]
        different = [each for each in evidence if each.verdict == Equivalence.Verdict.DIFFERENT]
        yes = _("Queries on {dataset} that gave the same on {engine}: {n}.")
        no = _(
            "No query that returns rows of {dataset} has given the same on {engine} in the "
            "last {days} days. Compare one in the SQL editor."
        )
        equivalent = Guard.that(
            _("Shown equivalent"),
            any(each.control_rows for each in equal),
            yes=yes.format(dataset=dataset, engine=self.engine, n=len(equal)),
            no=no.format(dataset=dataset, engine=self.engine, days=FRESH_FOR.days),
        )
        comparison = _("comparison {id} ({reason})")
        no_difference = Guard.clear_of(
            _("No difference"),
            [comparison.format(id=each.id, reason=clause(each.because)) for each in different],
            yes=_("No query differed when it was last compared."),
            no=_("Fix the cause, and compare these again"),
        )
        # Every query falls back to the default, so the way back must not depend on a broken engine.
        retreat = self.engine == DEFAULT
        preview = Preview(
            summary=_(
                "Queries whose tables are all on {engine} will run there. What it cannot run falls "
                "back to {default}."
            ).format(engine=self.engine, default=DEFAULT),
            changes=[Change.to(dataset, "move", before=now, after=self.engine)],
            figures={"equal": len(equal), "different": len(different)},
            recommendation="approve" if not different else "review" if retreat else "reject",
            evidence={_("The engine"): now},
        )
        return Plan(guards=[] if retreat else [equivalent, no_difference], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        was = engine_of([self.dataset()])
        EngineChoice.objects.filter(dataset=self.object).delete()
        if self.engine != DEFAULT:
            EngineChoice.objects.create(dataset_id=self.object, engine=self.engine)
        return {"was": was}

    def inverse(self, decision: Decision) -> Kind:
        require_unchanged(_("The engine"), left=self.engine, now=engine_of([self.dataset()]))
        return MoveSql(object=self.object, engine=decision.outcome["was"])

    def _evidence(self, dataset: Dataset) -> list[Equivalence]:
        """The last verdict on each query. One that was inconclusive overturns nothing."""
        since = timezone.now() - FRESH_FOR
        fresh = Equivalence.objects.filter(
            datasets__contains=[dataset.id], candidate=self.engine, at__gt=since
        ).exclude(verdict=Equivalence.Verdict.INCONCLUSIVE)
        return list(fresh.order_by("sql", "datasets", "-at").distinct("sql", "datasets"))
