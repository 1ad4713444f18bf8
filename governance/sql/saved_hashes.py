"""Finds the columns of a query's answer that hold hashes, or were computed from some."""

from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from governance.datasets.hashed_values import saved_columns
from governance.datasets.view_sql import fold
from governance.sql.binding import Bound
from governance.sql.column_sources import column_sources, scope_of
from storage.rows.masks import HASH, SAVED

# Each of these functions gives one of the values that it is given.
CHOOSING = {"coalesce", "min", "max", "any_value", "first", "last"}

# By a source's schema and a column's folded name: whether all that the query gets are hashes.
Hashed = Mapping[tuple[str, str], bool]


def hashed_sources(bound: Bound) -> Hashed:
    """Lists the columns that a policy hashes for the reader, and the saved ones."""
    saved, found = saved_columns(bound.datasets), {}
    for schema, handle in bound.tables.items():
        restriction = handle.restriction
        masks = restriction.masks if restriction else {}
        # At another snapshot, only a bound reader's columns are known to be today's.
        is_today = handle.version is None or restriction is not None
        for (dataset_id, name), is_intact in saved.items():
            if dataset_id == handle.dataset.id:
                found[schema, fold(name)] = is_intact and is_today and name not in masks
        found |= {(schema, fold(n)): True for n, mask in masks.items() if mask in (HASH, SAVED)}
    return found


def saved_hashes(bound: Bound, names: Sequence[str], before: Hashed) -> dict[str, bool]:
    """Says of each column that comes from hashes whether it holds only those, unchanged.

    `before` is from before the query ran, since a policy may have come or gone meanwhile.
    """
    if not before:
        return {}
    intact = {
        key for key, is_intact in hashed_sources(bound).items() if is_intact and before.get(key)
    }
    hashed = {(bound.tables[schema].dataset.id, name) for schema, name in before}
    sources = bound.sources()
    schema = {s.schema: {s.name: dict.fromkeys(s.whole_shape.names, "unknown")} for s in sources}
    root = scope_of(bound.tree, schema)
    if root and len(root.expression.selects) != len(names):  # type: ignore[attr-defined]
        root = None
    return {
        names[index]: bool(root and set(_origins(root, index)) <= intact)
        for index, read in enumerate(column_sources(bound, len(names)))
        if hashed & {(dataset_id, fold(name)) for dataset_id, name in read}
    }


def _origins(scope: Scope, index: int) -> Iterator[tuple[str, str] | None]:
    """Yields each source column whose values this one repeats, and None for any other value."""
    if isinstance(scope.expression, exp.SetOperation):
        for branch in scope.set_operation_scopes:
            yield from _origins(branch, index)
    elif isinstance(scope.expression, exp.Select):
        yield from _chosen(scope, scope.expression.selects[index])
    else:
        yield None


def _chosen(scope: Scope, value: exp.Expr) -> Iterator[tuple[str, str] | None]:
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
