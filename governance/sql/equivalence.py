"""Runs a query on the control and on a candidate, and keeps the verdict without the rows."""

import time
from dataclasses import dataclass, replace

from django.conf import settings
from django.db.models import QuerySet

from governance.models import Dataset, Equivalence, Principal
from governance.refusals import (
    EngineUnable,
    EngineUnavailable,
    Invalid,
    QueryCancelled,
    Refusal,
    as_refusal,
)
from governance.sql import gateway, history, results
from governance.sql.agreement import difference, ordering
from governance.sql.binding import Bound, bind
from governance.sql.engines import DEFAULT, check_engine
from governance.sql.gateway import QueryRequest
from governance.sql.history import Watch
from governance.sql.results import Result
from governance.sql.statements import parse_query
from storage.errors import StorageError

OLD_WAY = "postgres"
Verdict = Equivalence.Verdict


@dataclass(frozen=True)
class _Outcome:
    result: Result | None
    seconds: float | None = None
    problem: str = ""
    # The engine would not run the query, and another may.
    declined: bool = False

    @property
    def rows(self) -> int | None:
        return len(self.result.rows) if self.result else None


def controls_for(datasets: list[Dataset], candidate: str) -> list[str]:
    """The engines to hold a candidate against, best first.

    PostgreSQL comes first where it holds the rows. Then come the current engine and the default.
    """
    tables = Dataset.objects.with_seal().filter(id__in=[each.id for each in datasets])
    first = [] if any(table.native for table in tables) else [OLD_WAY]
    engines = dict.fromkeys([*first, gateway.engine_of(datasets), DEFAULT])
    return [engine for engine in engines if engine != candidate]


def compare(ask: QueryRequest, candidate: str, *, actor: Principal) -> Equivalence:
    check_engine(candidate, "candidate")
    workspace, home = gateway.admitted(ask, actor)
    with history.recorded(ask.sql, workspace, ask.id, actor=actor) as watch:
        bound = bind(parse_query(ask.sql), home, port=ask.port, actor=actor)
        if not (controls := controls_for(bound.datasets, candidate)):
            raise Invalid(
                f"{candidate} is the control here. Name another engine.", field="candidate"
            )
        for control in controls:
            if not (expected := _run(control, bound, watch)).declined:
                break
        found = _run(candidate, bound, watch)
        verdict, because = _judge(bound, expected, found)
        if verdict == Verdict.DIFFERENT and found.result:
            again = _run(control, bound, watch)
            if _judge(bound, expected, again)[0] != Verdict.EQUAL:
                verdict = Verdict.INCONCLUSIVE
                because = "The control gave another answer the second time."
        return Equivalence.objects.create(
            principal=actor,
            workspace=workspace,
            sql=ask.sql,
            datasets=[each.id for each in bound.datasets],
            control=control,
            candidate=candidate,
            verdict=verdict,
            because=because,
            control_rows=expected.rows,
            candidate_rows=found.rows,
            control_seconds=expected.seconds,
            candidate_seconds=found.seconds,
        )


def visible_equivalences(principal: Principal) -> QuerySet[Equivalence]:
    evidence = Equivalence.objects.select_related("principal", "workspace").order_by("-at")
    return evidence if principal.role else evidence.filter(principal=principal)


def _run(engine: str, bound: Bound, watch: Watch) -> _Outcome:
    started = time.perf_counter()
    try:
        result, sources = gateway.execute(
            engine, bound, watch, lambda rows, _: results.collect(rows, settings.SQL_ROWS)
        )
    except QueryCancelled:
        raise
    except (Refusal, StorageError) as error:
        # Only its code: the message may quote a row.
        declined = isinstance(error, EngineUnable | EngineUnavailable)
        return _Outcome(None, problem=f"failed with {as_refusal(error).code}", declined=declined)
    outcome = _Outcome(result, time.perf_counter() - started)
    if result.truncated:
        return replace(outcome, problem=f"gave over {settings.SQL_ROWS:,} rows")
    if any(source.warning for source in sources):
        return replace(outcome, problem="read a table that may lack rows")
    return outcome


def _judge(bound: Bound, control: _Outcome, candidate: _Outcome) -> tuple[str, str]:
    """Two errors are no match."""
    if control.problem or not control.result:
        return Verdict.INCONCLUSIVE, f"The control {control.problem}."
    if candidate.problem or not candidate.result:
        return Verdict.DIFFERENT, f"The candidate {candidate.problem}."
    order = ordering(bound.tree, control.result.rows.column_names)
    if because := difference(control.result, candidate.result, order):
        return Verdict.DIFFERENT, because
    return Verdict.EQUAL, f"The types and rows agree{', in order' if order else ''}."
