"""Finds the columns of a query's answer that hold hashes, or were computed from some."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from uuid import UUID

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from governance.access.restrictions import restriction_on
from governance.datasets.hashed_values import Saved, saved_columns, writers_of
from governance.datasets.view_sql import fold
from governance.models import Dataset, Principal
from governance.sql.binding import Bound
from governance.sql.column_sources import column_sources, scope_of
from storage.rows.masks import HASH, SAVED

# Each of these functions gives one of the values that it is given.
CHOOSING = {"coalesce", "min", "max", "any_value", "first", "last"}

Origin = tuple[str, str]  # a source's schema, and a column's folded name
Hashed = Mapping[Origin, Saved]


def hashed_sources(bound: Bound) -> Hashed:
    """Lists the columns that a policy hashes for the reader, and the saved ones."""
    saved, found = saved_columns(bound.datasets), {}
    for schema, handle in bound.tables.items():
        restriction = handle.restriction
        masks = restriction.masks if restriction else {}
        # At another snapshot, only a bound reader's columns are known to be today's.
        is_today = handle.version is None or restriction is not None
        for (dataset_id, name), each in saved.items():
            if dataset_id == handle.dataset.id:
                is_intact = each.is_intact and is_today and masks.get(name, SAVED) == SAVED
                found[schema, fold(name)] = replace(each, is_intact=is_intact)
        if restriction and (hashed := [name for name in masks if masks[name] == HASH]):
            writers, named = writers_of([handle.dataset.id]), restriction.named_columns
            found |= {
                (schema, fold(n)): Saved(True, set() if n in named else writers) for n in hashed
            }
    return found


def saved_hashes(bound: Bound, names: Sequence[str], before: Hashed) -> dict[str, Saved]:
    """Says what each column that comes from hashes holds.

    `before` is from before the query ran, since a policy may have come or gone meanwhile.
    """
    if not before:
        return {}
    intact = {
        key: each.chosen_by | before[key].chosen_by
        for key, each in hashed_sources(bound).items()
        if each.is_intact and before.get(key, Saved()).is_intact
    }
    hashed = {(bound.tables[schema].dataset.id, name) for schema, name in before}
    sources = bound.sources()
    schema = {s.schema: {s.name: dict.fromkeys(s.whole_shape.names, "unknown")} for s in sources}
    root = scope_of(bound.tree, schema)
    if root and len(root.expression.selects) != len(names):  # type: ignore[attr-defined]
        root = None
    return {
        names[index]: _saved(set(_origins(root, index)) if root else {None}, intact)
        for index, read in enumerate(column_sources(bound, len(names)))
        if hashed & {(dataset_id, fold(name)) for dataset_id, name in read}
    }


def hides_computed_columns(table: Dataset, author: Principal) -> bool:
    """Whether the author will read null where the query computed something from hashes."""
    computed = [name for (__, name), each in saved_columns([table]).items() if not each.is_intact]
    restriction = restriction_on(table, author) if computed else None
    return bool(restriction and restriction.masks.keys() & computed)


def _saved(origins: Set[Origin | None], intact: Mapping[Origin, Set[UUID]]) -> Saved:
    if not origins <= intact.keys():
        return Saved()
    return Saved(True, {each for origin in origins if origin for each in intact[origin]})


def _origins(scope: Scope, index: int) -> Iterator[Origin | None]:
    """Yields each source column whose values this one repeats, and None for any other value."""
    if isinstance(scope.expression, exp.SetOperation):
        for branch in scope.set_operation_scopes:
            yield from _origins(branch, index)
    elif isinstance(scope.expression, exp.Select):
        yield from _chosen(scope, scope.expression.selects[index])
    else:
        yield None


def _chosen(scope: Scope, value: exp.Expr) -> Iterator[Origin | None]:
    is_call = isinstance(value, exp.Anonymous) and value.name.lower() in CHOOSING
    if is_call or isinstance(value, exp.Alias | exp.Paren | exp.Coalesce):
        for each in value.expressions if is_call else (value.this, *value.expressions):
            yield from _chosen(scope, each)
    elif isinstance(value, exp.Column) and value.table in scope.selected_sources:
        source, name = scope.selected_sources[value.table][1], fold(value.name)
        if isinstance(source, exp.Table):
            yield source.db, name
        elif isinstance(source, Scope) and isinstance(source.expression, exp.Query):
            names = [fold(each) for each in source.outer_columns or source.expression.named_selects]
            yield from _origins(source, names.index(name)) if names.count(name) == 1 else [None]
        else:
            yield None
    elif not isinstance(value, exp.Null):
        yield None
