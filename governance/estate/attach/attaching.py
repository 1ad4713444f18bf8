"""Attaches Carbon to an existing estate, or attaches it again under a changed mapping."""

from collections.abc import Callable
from dataclasses import dataclass

import psycopg
from django.conf import settings
from django.db import connection, connections, transaction

from governance import locks
from governance.estate import attachment
from governance.estate.attach import ports, remote
from governance.estate.attach.bindings import Discovery, discover
from governance.estate.attach.carbon_schema import make_schema
from governance.estate.attach.constraints import objections_to_iceberg
from governance.estate.attach.fit import Fit, Note, fit
from governance.estate.attach.introspection import Address, Session, cause, describe, read_only
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.sampling import Sample, sample_rows, shared_names
from governance.estate.attach.trial_writes import Trials, try_writes
from governance.estate.attach.verification import misspelt_prefix
from governance.estate.attach.views import DROP, Views
from governance.estate.attachment import Mode, current_mode, mapping_text
from governance.estate.raw_sql import identifier
from governance.models import InheritedDataset, Installation, Phase
from governance.refusals import Conflict, Invalid
from storage.catalog import open_catalog_as_admin
from storage.messages import _
from storage.objects import open_store

_TABLES = """
    SELECT c.relname, array_agg(a.attname::text ORDER BY a.attname)
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.relnamespace = to_regnamespace('carbon') AND c.relkind = 'r'
      AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
    GROUP BY 1
"""
_SEQUENCES = """
    SELECT format('carbon.%I', sequencename), last_value FROM pg_sequences
    WHERE schemaname = 'carbon' AND last_value IS NOT NULL
"""
_MIGRATIONS = "SELECT app, name FROM carbon.django_migrations"

# Raised whenever Carbon's code comes to need something new of the views.
EDITION = 1

_RECORD = f"""
    INSERT INTO carbon.estate_attachment (mode, mapping, edition) VALUES (%s, %s, {EDITION})
    ON CONFLICT (single) DO UPDATE SET mapping = excluded.mapping, edition = excluded.edition
"""
_EDITION = "SELECT to_jsonb(attachment) -> 'edition' FROM carbon.estate_attachment attachment"


@dataclass(frozen=True)
class Attached:
    fit: Fit
    discovery: Discovery
    sample: Sample
    # None for an observer, which writes nothing.
    trials: Trials | None
    is_new: bool


def attach(
    text: str,
    mode: Mode,
    *,
    migrate: Callable[[], object],
    estate: Address | None = None,
    observer: Address | None = None,
) -> Attached:
    """Attaches by a mapping. `estate` is the database to observe; `observer` has the history."""
    mapping, was = Mapping.parse(text), current_mode()
    _check_order(was, mode, estate, observer)
    earlier = Mapping.attached() if was else None
    own: Session = connection.connection
    if mode == Mode.OBSERVE:
        estate = estate or remote.linked_address(own)
    result = _fit(mapping, mode, estate)

    try:
        with transaction.atomic():
            locks.transaction_lock(locks.Lock.ATTACH)
            _create_views(own, result, mode, estate, text)
            migrate()
            if observer:
                with read_only(observer, at_length=True) as source:
                    _copy_history(source, own)
            is_new = not Installation.objects.exists()
    except psycopg.Error as error:
        why = _("Nothing was attached: {error}. See docs/how-to/attach-an-estate.md.")
        raise Conflict(why.format(error=cause(error))) from None
    if is_new:
        _take_over(mapping)
    for name in ports.follow(mapping, earlier):
        says = _("{port} is no longer listed, but a canary has moved it. Propose remove-port.")
        result.warnings.append(Note("ports", says.format(port=name)))
    for each in connections.all():  # A connection learns the mode as it opens.
        each.close()
    sample, trials = _prove(result, mode)
    return Attached(result, discover(afresh=True), sample, trials, is_new)


def renew_views() -> None:
    """Makes the views again, by the same mapping, if an earlier release made them."""
    if (mode := current_mode()) is None:
        return
    own: Session = connection.connection
    if Views(own).execute(_EDITION).fetchone() == (EDITION,):
        return
    estate = remote.linked_address(own) if mode == Mode.OBSERVE else None
    result = _fit(Mapping.attached(), mode, estate)
    with transaction.atomic():
        locks.transaction_lock(locks.Lock.ATTACH)
        _create_views(own, result, mode, estate, mapping_text())
        _remember(result)


def _copy_history(source: Session, target: Session) -> None:
    """Copies all that Carbon recorded as an observer into the target's new, empty tables."""
    tables, wanted = dict(source.execute(_TABLES)), dict(target.execute(_TABLES))
    if tables.pop("estate_attachment", None) is None:
        raise Conflict(_("The database in --history is not that of an attached Carbon."))
    if set(source.execute(_MIGRATIONS)) != set(target.execute(_MIGRATIONS)):
        raise Conflict(_("The observer is of another version. Run `carbon migrate` on it first."))
    for name in tables.keys() & wanted.keys():
        table, columns = identifier("carbon", name), ", ".join(map(identifier, tables[name]))
        if target.execute(f"SELECT FROM {table} LIMIT 1").rowcount:  # What migrating put there.
            target.execute(f"DELETE FROM {table}")
        with (
            source.cursor().copy(f"COPY {table} ({columns}) TO STDOUT") as rows,
            target.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy,
        ):
            for block in rows:
                copy.write(block)
    for sequence, value in source.execute(_SEQUENCES):
        target.execute("SELECT setval(to_regclass(%s), %s)", [sequence, value])


def _fit(mapping: Mapping, mode: Mode, estate: Address | None) -> Fit:
    params = connection.get_connection_params()
    own = {name: value for name, value in params.items() if isinstance(value, str | int)}
    with read_only(estate or own) as session:
        result = fit(session, describe(session), mapping, mode)
        if estate and _identity(session) == _identity(connection.connection):
            raise Invalid(_("An observer needs a database of its own in CARBON_DATABASE_URL."))
    if result.problems:
        raise Invalid.of({each.key: [each.says] for each in result.problems})
    return result


def _prove(result: Fit, mode: Mode) -> tuple[Sample, Trials | None]:
    """Samples rows and tries writes as the role that is attached, and keeps the results."""
    with transaction.atomic(), connection.wrap_database_errors:
        views, trials = Views(connection.connection), None
        views.execute("SET LOCAL lock_timeout = '5s'")
        result.warnings += shared_names(views)
        sample = sample_rows(views)
        if mode == Mode.GOVERN:
            admits_iceberg = not objections_to_iceberg(views.session, result.mapping)
            trials = try_writes(views, result, admits_iceberg=admits_iceberg)
        else:
            result.warnings += result.unfilled
        _remember(result, sample=sample, trials=trials)
    return sample, trials


def _remember(result: Fit, **more: object) -> None:
    tables = {name: str(match.theirs) for name, match in result.matches.items()}
    attachment.remember(tables=tables, warnings=result.warnings, missing=result.missing, **more)


def _check_order(
    was: Mode | None, mode: Mode, estate: Address | None, observer: Address | None
) -> None:
    if was is None and Installation._meta.db_table in connection.introspection.table_names():
        why = _(
            "This database holds a Carbon with an estate of its own. Attach from another "
            "CARBON_HOME or CARBON_DATABASE_URL."
        )
        raise Conflict(why)
    if was and was != mode:
        why = _(
            "This database is attached in {mode} mode. An observer has a database of its own; to "
            "govern, set CARBON_DATABASE_URL to the estate's, and give the observer's as --history."
        )
        raise Conflict(why.format(mode=was))
    if mode == Mode.OBSERVE and not (was or estate):
        raise Invalid(_("Name the database to observe, in CARBON_ESTATE_URL or --database-url."))
    if mode == Mode.GOVERN and estate:
        why = _("To govern, put the estate's database in CARBON_DATABASE_URL, and no other.")
        raise Invalid(why)
    if observer and (was or mode == Mode.OBSERVE):
        raise Invalid(_("A history can be brought only at the first attach in govern mode."))


def _identity(session: Session) -> object:
    return session.execute("SELECT current_database(), pg_postmaster_start_time()").fetchone()


def _create_views(own: Session, result: Fit, mode: Mode, estate: Address | None, text: str) -> None:
    make_schema(own)
    own.execute(DROP)
    if estate:
        remote.link(own, estate, result)
    Views(own).create(result, mode)
    own.execute(_RECORD, [mode.value, text])
    for name in result.matches:  # So that a link which does not work is found out now.
        own.execute(f"SELECT * FROM carbon.{name} LIMIT 1")


def _take_over(mapping: Mapping) -> None:
    """Creates the installation, before P0. Only an empty built-in catalog gets a warehouse."""
    catalog = open_catalog_as_admin()
    known = {warehouse.name: warehouse for warehouse in catalog.warehouses()}
    shared = known.get(settings.SHARED_WAREHOUSE)
    if not known and catalog.lists_every_warehouse:
        if "prefix" not in mapping.confirmed:  # It cannot be changed once the warehouse exists.
            for fault in misspelt_prefix(settings.SHARED_PREFIX, open_store()):
                why = _("{fault} Attach again with another CARBON_SHARED_PREFIX.")
                raise Invalid(why.format(fault=fault.says))
        shared = catalog.create_warehouse(settings.SHARED_WAREHOUSE, settings.SHARED_PREFIX)
        catalog.grant(shared.id, settings.CATALOG_IDENTITY)
    if shared is None:
        why = _(
            "The catalog has no warehouse {warehouse}. Attach again with "
            "CARBON_SHARED_WAREHOUSE set to the shared one of: {names}."
        ).format(warehouse=settings.SHARED_WAREHOUSE, names=", ".join(list(known)[:20]))
        raise Invalid(why)
    with transaction.atomic():
        Installation.objects.create(phase=Phase.BEFORE, shared_warehouse_id=shared.id)
        InheritedDataset.note_all()
