"""Runs a query on two engines and compares the answers. The verdict never quotes a value."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from sqlglot import exp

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
from governance.sql.binding import Bound, bind
from governance.sql.engines import DEFAULT, check_engine
from governance.sql.gateway import QueryRequest
from governance.sql.history import QueryMonitor
from governance.sql.results import Result
from governance.sql.statements import parse_query
from storage.errors import StorageError
from storage.messages import _
from storage.rows.types import IcebergType

# For float and double columns. Everything else must be exact.
RELATIVE, ABSOLUTE = 1e-9, 1e-12

Row = tuple[Any, ...]


def ordering(tree: exp.Expr, names: list[str]) -> list[int]:
    """The columns by which the answer is ordered; all of them if it is by something not shown.

    Rows that tie on these may come in any order.
    """
    while isinstance(tree, exp.Subquery) and not tree.args.get("order"):
        tree = tree.this
    if not (order := tree.args.get("order")):
        return []
    selected = tree.selects if isinstance(tree, exp.Query) and not tree.is_star else []
    keys = [_position(each.this, selected, names) for each in order.expressions]
    return list(range(len(names))) if None in keys else [key for key in keys if key is not None]


def difference(control: Result, candidate: Result, order: Sequence[int] = ()) -> str | None:
    if len(control.types) != len(candidate.types):
        return _("The control has {n} columns, the candidate {m}.").format(
            n=len(control.types), m=len(candidate.types)
        )
    for number, kinds in enumerate(zip(control.types, candidate.types, strict=True), 1):
        ours, theirs = map(_family, kinds)
        if ours != theirs and None not in kinds:
            return _(
                "Column {number} is {ours} on the control, and {theirs} on the candidate."
            ).format(number=number, ours=ours, theirs=theirs)
    expected, found = _comparable(control), _comparable(candidate)
    if len(expected) != len(found):
        return _("The control has {n:,} rows, the candidate {m:,}.").format(
            n=len(expected), m=len(found)
        )
    if unmatched := _unmatched(expected, found):
        return _("{unmatched:,} of {n:,} rows differ.").format(unmatched=unmatched, n=len(expected))
    for number, pair in enumerate(zip(expected, found, strict=True) if order else (), 1):
        if not _close(*([row[key] for key in order] for row in pair)):
            return _("The rows are the same, but their order differs from row {number:,}.").format(
                number=number
            )
    return None


def _position(key: exp.Expr, selected: list[exp.Expr], names: list[str]) -> int | None:
    if key.is_int:
        return int(key.name) - 1 if 0 < int(key.name) <= len(names) else None
    lowered = [name.lower() for name in names]
    if isinstance(key, exp.Column) and not key.table and lowered.count(key.name.lower()) == 1:
        return lowered.index(key.name.lower())
    plain = [each.unalias() for each in selected]
    return plain.index(key) if key in plain and len(plain) == len(names) else None


def _family(kind: IcebergType | None) -> str:
    """Engines differ in how wide they make a number, and no reader of JSON can tell."""
    if isinstance(kind, dict):
        return f"a {kind['type']}"
    if kind in ("int", "long"):
        return _("an integer")
    if kind in ("float", "double"):
        return _("floating point")
    return _("a decimal") if kind and kind.startswith("decimal") else f"a {kind}"


def _comparable(result: Result) -> list[Row]:
    def reading(kind: IcebergType | None) -> Any:
        if isinstance(kind, dict):
            return repr
        return {"floating point": _float, "a decimal": Decimal}.get(_family(kind), lambda v: v)

    readers = list(map(reading, result.types))
    return [
        tuple(
            None if value is None else read(value) for read, value in zip(readers, row, strict=True)
        )
        for row in result.values()
    ]


def _float(value: Any) -> float | str:
    return float(value) if math.isfinite(float(value)) else str(value)


def _unmatched(expected: list[Row], found: list[Row]) -> int:
    """Rows that agree in every exact column are paired in the order of their floats."""
    ours, theirs = Counter(expected), Counter(found)
    groups: dict[Row, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((ours - theirs, theirs - ours)):
        for row in rows.elements():
            exact = tuple(... if isinstance(value, float) else value for value in row)
            groups[exact][side].append(tuple(value for value in row if isinstance(value, float)))
    return sum(
        len(left) - sum(map(_close, sorted(left, key=_rounded), sorted(right, key=_rounded)))
        for left, right in groups.values()
    )


def _rounded(floats: Row) -> tuple[Row, Row]:
    """Noise in one column must not decide an order that the next column should."""
    return tuple(float(f"{value:.7g}") for value in floats), floats


def _close(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return all(
        math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
        if isinstance(a, float) and isinstance(b, float)
        else a == b
        for a, b in zip(ours, theirs, strict=True)
    )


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
            why = _("{candidate} is the control here. Name another engine.")
            raise Invalid(why.format(candidate=candidate), field="candidate")
        for control in controls:
            if not (expected := _run(control, bound, watch)).declined:
                break
        found = _run(candidate, bound, watch)
        verdict, because = _judge(bound, expected, found)
        if verdict == Verdict.DIFFERENT and found.result:
            again = _run(control, bound, watch)
            if _judge(bound, expected, again)[0] != Verdict.EQUAL:
                verdict = Verdict.INCONCLUSIVE
                because = _("The control gave another answer the second time.")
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


def _run(engine: str, bound: Bound, watch: QueryMonitor) -> _Outcome:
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
        return _Outcome(
            None,
            problem=_("failed with {code}").format(code=as_refusal(error).code),
            declined=declined,
        )
    outcome = _Outcome(result, time.perf_counter() - started)
    if result.truncated:
        return replace(
            outcome, problem=_("gave over {sql_rows:,} rows").format(sql_rows=settings.SQL_ROWS)
        )
    if any(source.warning for source in sources):
        return replace(outcome, problem=_("read a table that may lack rows"))
    return outcome


def _judge(bound: Bound, control: _Outcome, candidate: _Outcome) -> tuple[str, str]:
    """Two errors are no match."""
    if control.problem or not control.result:
        return Verdict.INCONCLUSIVE, _("The control {problem}.").format(problem=control.problem)
    if candidate.problem or not candidate.result:
        return Verdict.DIFFERENT, _("The candidate {problem}.").format(problem=candidate.problem)
    order = ordering(bound.tree, control.result.rows.column_names)
    if because := difference(control.result, candidate.result, order):
        return Verdict.DIFFERENT, because
    if order:
        return Verdict.EQUAL, _("The types and rows agree, in order.")
    return Verdict.EQUAL, _("The types and rows agree.")
