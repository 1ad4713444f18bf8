"""The datasets that an engine's view reads, where Carbon can be sure of all of them."""

from collections.abc import Sequence

from django.db.models import Q
from sqlglot import Dialect

from governance.access.privileges import visible_datasets
from governance.gate.view_sql import tables_of
from governance.models import Catalog, Dataset, Principal
from governance.refusals import Invalid
from storage.catalog import Json
from storage.catalog.metadata.views import current_version, queries

LONGEST_PARSED = 1 << 20


def sources_of(view: Json, catalog: Catalog, actor: Principal) -> list[Dataset] | None:
    """None if the SQL does not parse, or reads anything unknown: half a lineage would be false."""
    dialect, sql = next(iter(queries(view).items()))
    if len(sql) > LONGEST_PARSED:
        return None
    try:
        names = tables_of(sql, dialect if Dialect.get(dialect) else "", only_tables=True)
    except Invalid:
        return None
    found = [_resolve(name, current_version(view), catalog, actor) for name in names]
    return [each for each in found if each] if all(found) else None


def _resolve(name: Sequence[str], version: Json, home: Catalog, actor: Principal) -> Dataset | None:
    # An engine calls a catalog what it likes. Only these names are taken to mean this one.
    aliases = {"carbon", home.name.lower(), home.workspace.slug.lower()}
    *levels, table = name
    readings = []
    if version.get("default-catalog", "carbon").lower() in aliases:
        readings.append(levels or version["default-namespace"])
    if len(levels) > 1 and levels[0].lower() in aliases:
        readings.append(levels[1:])
    schemas = Q(pk__in=[])
    for reading in readings:
        schemas |= Q(schema__name__iexact=".".join(reading))
    readable = visible_datasets(actor).exclude(kind=Dataset.Kind.VOLUME)
    readable = readable.placed().select_related("file")
    matches = list(readable.filter(schemas, schema__catalog=home, name__iexact=table))
    return matches[0] if len(matches) == 1 else None
