"""Attaches Carbon to an existing estate, or attaches it again under a changed mapping."""

from collections.abc import Callable
from dataclasses import dataclass

import psycopg
from django.conf import settings
from django.db import connection, connections, transaction

from governance import locks
from governance.estate.attach import history, remote, views
from governance.estate.attach.bindings import Discovery, discover
from governance.estate.attach.fit import Fit, fit
from governance.estate.attach.live import Address, Session, cause, describe, read_only
from governance.estate.attach.mapping import Mapping
from governance.estate.attachment import Mode, current_mode
from governance.estate.occupancy import make_schema
from governance.models import InheritedDataset, Installation, Phase, Port
from governance.refusals import Conflict, Invalid
from storage.catalog import open_catalog_as_admin

_RECORD = """
    INSERT INTO carbon.estate_attachment (mode, mapping) VALUES (%s, %s)
    ON CONFLICT (single) DO UPDATE SET mapping = excluded.mapping
"""


@dataclass(frozen=True)
class Attached:
    fit: Fit
    discovery: Discovery
    is_new: bool


def attach(
    text: str,
    mode: Mode,
    *,
    migrate: Callable[[], object],
    estate: Address | None = None,
    observer: Address | None = None,
) -> Attached:
    """`estate` is the database to observe. `observer` is the one whose history to bring."""
    mapping, was = Mapping.parse(text), current_mode()
    _check_order(was, mode, estate, observer)
    own: Session = connection.connection
    if mode == Mode.OBSERVE:
        estate = estate or remote.linked_address(own)
    with read_only(estate or _own_address()) as session:
        result = fit(session, describe(session), mapping, mode)
        if estate and _identity(session) == _identity(own):
            raise Invalid("An observer needs a database of its own in CARBON_DATABASE_URL.")
    if result.problems:
        raise Invalid.of({each.key: [each.says] for each in result.problems})

    try:
        with transaction.atomic():
            locks.hold("attach")
            _stand_over(own, result, mode, estate)
            own.execute(_RECORD, [mode.value, text])
            migrate()
            if observer:
                with read_only(observer, at_length=True) as source:
                    history.bring(source, own)
            is_new = not Installation.objects.exists()
    except psycopg.Error as error:
        raise Conflict(f"Nothing was attached: {cause(error)}. See docs/attach.md.") from None
    if is_new:
        _take_over()
    Port.objects.bulk_create([Port(name=name) for name in mapping.ports], ignore_conflicts=True)
    for each in connections.all():  # A connection learns the mode as it opens.
        each.close()
    return Attached(result, discover(afresh=True), is_new)


def _check_order(
    was: Mode | None, mode: Mode, estate: Address | None, observer: Address | None
) -> None:
    if was is None and Installation._meta.db_table in connection.introspection.table_names():
        raise Conflict(
            "This database holds a Carbon with an estate of its own. "
            "Attach from another CARBON_HOME or CARBON_DATABASE_URL."
        )
    if was and was != mode:
        raise Conflict(
            f"This database is attached in {was} mode. An observer has a database of its own; to "
            "govern, set CARBON_DATABASE_URL to the estate's, and give the observer's as --history."
        )
    if mode == Mode.OBSERVE and not (was or estate):
        raise Invalid("Name the database to observe, in CARBON_ESTATE_URL or --database-url.")
    if mode == Mode.GOVERN and estate:
        raise Invalid("To govern, put the estate's database in CARBON_DATABASE_URL, and no other.")
    if observer and (was or mode == Mode.OBSERVE):
        raise Invalid("A history can be brought only at the first attach in govern mode.")


def _own_address() -> Address:
    params = connection.get_connection_params()
    return {name: value for name, value in params.items() if isinstance(value, str | int)}


def _identity(session: Session) -> object:
    return session.execute("SELECT current_database(), pg_postmaster_start_time()").fetchone()


def _stand_over(own: Session, result: Fit, mode: Mode, estate: Address | None) -> None:
    make_schema(own)
    own.execute(views.DROP)
    own.execute(views.FUNCTIONS.read_text())
    if estate:
        remote.link(own, estate, result)
    for statement in views.statements(result, mode):
        own.execute(statement)
    for name in result.matches:  # So that a link which does not work is found out now.
        own.execute(f"SELECT * FROM carbon.{name} LIMIT 1")


def _take_over() -> None:
    """Before P0, with the owner's catalog as it is. Only the built-in one can be new and empty."""
    catalog = open_catalog_as_admin()
    known = {warehouse.name: warehouse for warehouse in catalog.warehouses()}
    shared = known.get(settings.SHARED_WAREHOUSE)
    if not known and catalog.lists_every_warehouse:
        shared = catalog.create_warehouse(settings.SHARED_WAREHOUSE, settings.SHARED_PREFIX)
        catalog.grant(shared.id, settings.CATALOG_IDENTITY)
    if shared is None:
        raise Invalid(
            f"The catalog has no warehouse {settings.SHARED_WAREHOUSE}. Attach again with "
            f"CARBON_SHARED_WAREHOUSE set to the shared one of: {', '.join(list(known)[:20])}."
        )
    with transaction.atomic():
        Installation.objects.create(phase=Phase.BEFORE, shared_warehouse_id=shared.id)
        InheritedDataset.note_all()
