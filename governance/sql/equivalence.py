"""Runs a query on two engines and compares the answers. The verdict never quotes a value."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from sqlglot import exp

from governance import refusals
from governance.models import Dataset, Equivalence, Principal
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

OLD_WAY = "postgres"

Row = tuple[Any, ...]
Verdict = Equivalence.Verdict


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
        why = _("The control has {control} columns, the candidate {candidate}.")
        return why.format(control=len(control.types), candidate=len(candidate.types))
    for number, kinds in enumerate(zip(control.types, candidate.types, strict=True), 1):
        ours, theirs = map(_family, kinds)
        if ours != theirs and None not in kinds:
            why = _("Column {n} is {type} on the control, and {other_type} on the candidate.")
            return why.format(n=number, type=ours, other_type=theirs)
    expected, found = _comparable(control), _comparable(candidate)
    if len(expected) != len(found):
        why = _("The control has {control:,} rows, the candidate {candidate:,}.")
        return why.format(control=len(expected), candidate=len(found))
    if count := _unmatched(expected, found):
        return _("{count:,} of {total:,} rows differ.").format(count=count, total=len(expected))
    for number, pair in enumerate(zip(expected, found, strict=True) if order else (), 1):
        if not _close(*([row[key] for key in order] for row in pair)):
            why = _("The rows are the same, but their order differs from row {number:,}.")
            return why.format(number=number)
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
    """Names a type without its width, on which engines differ and which JSON does not show."""
    if isinstance(kind, dict):
        return _("a {type}").format(type=kind["type"])
    if kind in ("int", "long"):
        return _("an integer")
    if kind in ("float", "double"):
        return _("floating point")
    is_decimal = kind and kind.startswith("decimal")
    return _("a decimal") if is_decimal else _("a {type}").format(type=kind)


def _comparable(result: Result) -> list[Row]:
    def reading(kind: IcebergType | None) -> Any:
        if isinstance(kind, dict):
            return repr
        return {"floating point": _float, "a decimal": Decimal}.get(_family(kind), lambda v: v)

    readers = list(map(reading, result.types))
    rows = (zip(readers, row, strict=True) for row in result.values())
    return [tuple(None if value is None else read(value) for read, value in row) for row in rows]


def _float(value: Any) -> float | str:
    return float(value) if math.isfinite(float(value)) else str(value)


def _unmatched(expected: list[Row], found: list[Row]) -> int:
    """Counts the rows with no match. Those equal in all exact columns pair up by their floats."""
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
    """Returns a sort key in which noise in one column does not outweigh the next column."""
    return tuple(float(f"{value:.7g}") for value in floats), floats


def _close(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return all(
        math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
        if isinstance(a, float) and isinstance(b, float)
        else a == b
        for a, b in zip(ours, theirs, strict=True)
    )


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


def compare(asked: QueryRequest, candidate: str, *, actor: Principal) -> Equivalence:
    check_engine(candidate, "candidate")
    workspace, home = gateway.admitted(asked, actor)
    with history.recorded(asked.sql, workspace, asked.id, actor=actor) as monitor:
        bound = bind(parse_query(asked.sql), home, port=asked.port, actor=actor)
        if not (controls := controls_for(bound.datasets, candidate)):
            why = _("{candidate} is the control here. Name another engine.")
            raise refusals.Invalid(why.format(candidate=candidate), field="candidate")
        for control in controls:
            if not (expected := _run(control, bound, monitor)).declined:
                break
        found = _run(candidate, bound, monitor)
        verdict, because = _judge(bound, expected, found)
        if verdict == Verdict.DIFFERENT and found.result:
            again = _run(control, bound, monitor)
            if _judge(bound, expected, again)[0] != Verdict.EQUAL:
                verdict = Verdict.INCONCLUSIVE
                because = _("The control gave another answer the second time.")
        return Equivalence.objects.create(
            principal=actor,
            workspace=workspace,
            sql=asked.sql,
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


def _run(engine: str, bound: Bound, monitor: QueryMonitor) -> _Outcome:
    started = time.perf_counter()
    try:
        result, sources = gateway.execute(
            engine, bound, monitor, lambda rows, _: results.collect(rows, settings.SQL_ROWS)
        )
    except refusals.QueryCancelled:
        raise
    except (refusals.Refusal, StorageError) as error:
        # Only its code: the message may quote a row.
        declined = isinstance(error, refusals.EngineUnable | refusals.EngineUnavailable)
        problem = _("failed with {code}").format(code=refusals.as_refusal(error).code)
        return _Outcome(None, problem=problem, declined=declined)
    problem = ""
    if result.truncated:
        problem = _("gave over {limit:,} rows").format(limit=settings.SQL_ROWS)
    elif any(source.warning for source in sources):
        problem = _("read a table that may lack rows")
    return _Outcome(result, time.perf_counter() - started, problem)


def _judge(bound: Bound, control: _Outcome, candidate: _Outcome) -> tuple[str, str]:
    """Returns the verdict and its reason. Two errors are no match."""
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
