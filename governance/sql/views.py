"""A view's query in DuckDB's dialect, with the columns and the namespace that it was given."""

from collections.abc import Callable
from functools import partial

import orjson
from sqlglot import exp

from governance.datasets.placement import find_by_sql_name
from governance.gate.view_sources import find_source, query_of
from governance.models import Dataset, Principal, ViewMetadata
from governance.sql.statements import Name, Statement, parse_query, quoted
from governance.sql.view_dialects import to_duckdb
from storage.catalog import Json
from storage.catalog.metadata.views import current_version, view_schema

# What the query's columns were called when Spark made the view.
SPARK_COLUMNS = "spark.query-column-names"


def definition_of(view: Dataset, actor: Principal) -> tuple[str, Callable[[Name], Dataset | None]]:
    """The view's query, and the function that resolves the names in it."""
    home = view.schema
    assert home
    if not (document := _engines_metadata(view)):
        return view.view_definition or "", partial(find_by_sql_name, home=home, actor=actor)
    dialect, text = query_of(document)

    def find(name: Name) -> Dataset | None:
        found = find_source(name, document, home.catalog, actor)
        if found or dialect != "duckdb":
            return found
        namespace = ".".join(current_version(document)["default-namespace"]) or home.name
        return find_by_sql_name(name if len(name) > 1 else (namespace, *name), home, actor)

    if dialect != "duckdb":
        text = to_duckdb(text, dialect)
    return _with_columns(text, document), find


def _engines_metadata(view: Dataset) -> Json | None:
    """None unless an engine wrote the view's current definition."""
    if not (stored := ViewMetadata.objects.filter(dataset=view).first()):
        return None
    document: Json = orjson.loads(stored.text)
    # Carbon describes its own views to engines, under the dataset's id.
    described = document["view-uuid"] == str(view.id) and document["current-version-id"] == 1
    return None if described or query_of(document)[1] != view.view_definition else document


def _with_columns(text: str, document: Json) -> str:
    """Gives the query's columns the view's names, by position, and leaves out any others."""
    names = [quoted(field["name"]) for field in view_schema(document)["fields"]]
    statement, listed = parse_query(text), ", ".join(names)
    recorded = document["properties"].get(SPARK_COLUMNS, "").split(",")
    by_spark = query_of(document)[0] == "spark" and all(recorded)
    if by_spark and len(set(recorded)) == len(names) and _stars_only(statement):
        # The table's columns may have moved since.
        pairs = (
            f"defined.{quoted(old)} AS {new}" for old, new in zip(recorded, names, strict=False)
        )
        return f"SELECT {', '.join(pairs)} FROM ({statement.query}) AS defined"
    return f"SELECT {listed} FROM ({statement.query}) AS defined({listed})" if names else text


def _stars_only(statement: Statement) -> bool:
    tree = statement.tree
    return isinstance(tree, exp.Select) and all(each.is_star for each in tree.selects)
