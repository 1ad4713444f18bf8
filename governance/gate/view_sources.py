"""The datasets that an engine's view reads, where Carbon can be sure of all of them."""

from collections.abc import Sequence

from django.db.models import Q
from sqlglot import Dialect

from governance.access.privileges import visible_datasets
from governance.datasets.placement import only_one
from governance.datasets.view_sql import tables_of
from governance.models import Catalog, Dataset, Principal
from governance.refusals import Conflict, Invalid
from storage.catalog import Json
from storage.catalog.metadata.views import current_version, queries

MAX_PARSED_LENGTH = 1 << 20


def query_of(view: Json) -> tuple[str, str]:
    """The dialect and text of the SQL that Carbon goes by: DuckDB's, or else the first."""
    written = queries(view)
    dialect = "duckdb" if "duckdb" in written else next(iter(written))
    return dialect, written[dialect]


def sources_of(view: Json, catalog: Catalog, actor: Principal) -> list[Dataset] | None:
    """None if the SQL does not parse, or reads anything unknown: half a lineage would be false."""
    dialect, sql = query_of(view)
    if len(sql) > MAX_PARSED_LENGTH:
        return None
    try:
        names = tables_of(sql, dialect if Dialect.get(dialect) else "", only_tables=True)
        found = [find_source(name, view, catalog, actor) for name in names]
    except (Invalid, Conflict):
        return None
    return [each for each in found if each] if all(found) else None


def find_source(name: Sequence[str], view: Json, home: Catalog, actor: Principal) -> Dataset | None:
    """Resolves a name in the view's SQL, from the view's default namespace."""
    # An engine calls a catalog what it likes. Only these names are taken to mean this one.
    aliases = {"carbon", home.name.lower(), home.workspace.slug.lower()}
    version, (*levels, table) = current_version(view), name
    readings = []
    if version.get("default-catalog", "carbon").lower() in aliases:
        readings.append(levels or version["default-namespace"])
    if len(levels) > 1 and levels[0].lower() in aliases:
        readings.append(levels[1:])
    schemas = Q(pk__in=[])
    for reading in readings:
        schemas |= Q(schema__name__iexact=".".join(reading))
    readable = visible_datasets(actor).exclude(kind=Dataset.Kind.VOLUME)
    readable = readable.with_related().select_related("file")
    matches = list(readable.filter(schemas, schema__catalog=home, name__iexact=table))
    return only_one([each for each in matches if each.name == table] or matches, ".".join(name))
