"""Builds the report of `carbon estate check`. It leaves the database as it was."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import psycopg
from django.conf import settings
from django.db import DatabaseError

from governance.estate.attach.bindings import recorded_tables
from governance.estate.attach.constraints import Objection, objections_to_iceberg
from governance.estate.attach.fit import NO_USER, Fit, Note, access_problems, fit
from governance.estate.attach.guess import Json, as_toml, guess
from governance.estate.attach.introspection import (
    Address,
    Session,
    describe,
    read_only,
    rolled_back,
)
from governance.estate.attach.lookup import DatasetClues, Listing, infer
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.owner_sql import facts_query, grants
from governance.estate.attach.sampling import Sample, missing_key_indexes, sample_rows, shared_names
from governance.estate.attach.trial_writes import Trials, try_writes
from governance.estate.attach.verification import MappingVerification, verify
from governance.estate.attach.views import TEMPORARY, Views
from governance.estate.attachment import Mode
from governance.models import Substrate
from governance.refusals import Invalid
from storage.catalog import open_catalog_as_admin
from storage.errors import StorageError
from storage.messages import _

_HEADING = "# Guessed from names, types and sample values. Read it before you attach.\n"
_NO_NAMES = "# iceberg.names was not seen in the catalog: write the application's own templates.\n"
_NO_USER = '# created_by = "<the id of a user of the application that stands for Carbon>"\n'
_NO_VIEWS = "Rows, writes and tables are checked through temporary views. Allow this role them."
_NO_CATALOG = Note(
    "catalog",
    "Set CARBON_CATALOG and CARBON_S3_*, so that the template, seal and prefix can be checked.",
)


@dataclass
class EstateReport:
    fit: Fit
    mapping: str
    # To `iceberg`. None: the column was not found.
    objections: list[Objection] | None
    sql: dict[str, list[str]]
    # Each of these three is None if it could not be done, and `unchecked` says why.
    sample: Sample | None = None
    trials: Trials | None = None
    verification: MappingVerification | None = None
    unchecked: list[Note] = field(default_factory=list)

    @property
    def attachable(self) -> bool:
        return not self.fit.problems

    @property
    def admits_iceberg(self) -> bool | None:
        return None if self.objections is None else not self.objections

    @property
    def refuses_writes(self) -> bool:
        return bool(self.fit.objections or (self.trials and self.trials.refused))

    @property
    def faults(self) -> list[Note]:
        return self.verification.faults if self.verification else []

    @property
    def fits(self) -> bool:
        is_sound = self.attachable and not (self.refuses_writes or self.faults)
        return is_sound and bool(self.admits_iceberg)

    @property
    def verdict(self) -> str:
        if not self.attachable or self.faults:
            return "It does not fit yet. Fix what is listed, and check again with --mapping."
        if self.refuses_writes:
            return "It can be observed now, but it would refuse some of Carbon's writes."
        if not self.admits_iceberg:
            return "It can be attached now, but P0 needs the column widened first."
        if NO_USER in self.fit.warnings:
            return "It fits, but new tenants, and births that name no user, need created_by set."
        if self.unchecked:
            return "It fits as far as it was checked, and storage_backend admits iceberg."
        return "It fits, and storage_backend admits iceberg."

    def to_json(self) -> dict[str, Any]:
        return {
            "fits": self.fits,
            "attachable": self.attachable,
            "tables": {name: str(match.theirs) for name, match in self.fit.matches.items()},
            "problems": [asdict(each) for each in self.fit.problems],
            "missing": [asdict(each) for each in self.fit.missing],
            "warnings": [asdict(each) for each in self.fit.warnings],
            "unchecked": [asdict(each) for each in self.unchecked],
            "admits_iceberg": self.admits_iceberg,
            "objections": [asdict(each) for each in self.objections or ()],
            "refused_values": [asdict(each) for each in self.fit.objections],
            "rows": self.sample and asdict(self.sample),
            "writes": self.trials and asdict(self.trials),
            "iceberg": self.verification and asdict(self.verification),
            "mapping": self.mapping,
            "sql": self.sql,
        }


def check(address: Address, text: str | None = None, *, writes: bool = True) -> EstateReport:
    """Checks a database with the mapping given, or else with one that it guesses."""
    mapping, guessed = None if text is None else Mapping.parse(text), None
    with read_only(address) as session:
        database = describe(session)
        if mapping is None:
            guessed = guess(session, database)
            mapping = Mapping.parse(as_toml(guessed))
        result = fit(session, database, mapping, Mode.OBSERVE)
        lacks = [any(access_problems(each, Mode.GOVERN)) for each in result.matches.values()]
        if may_govern := not (result.problems or any(lacks)):
            result = fit(session, database, mapping, Mode.GOVERN)
        report = _describe(session, result, text or "")

    names = _prove(address, report, writes and may_govern, infers=bool(guessed))
    if report.trials is None:
        result.warnings += result.unfilled
    if report.attachable and not (writes and may_govern):
        says = "None was tried. A role that may govern, such as the tables' owner, tries them all."
        report.unchecked.append(Note("writes", says))
    if guessed:
        report.mapping = _suggestion(guessed, names, result)
    return report


def printed_sql(address: Address, text: str) -> dict[str, list[str]]:
    mapping = Mapping.parse(text)
    with read_only(address) as session:
        result = fit(session, describe(session), mapping, Mode.OBSERVE)
        if problems := _structural_problems(result):
            raise Invalid.of({each.key: [each.says] for each in problems})
        return _describe(session, result, text).sql


def _structural_problems(result: Fit) -> list[Note]:
    """Lists the problems that no grant would solve."""
    matches = result.matches.values()
    of_access = {each for match in matches for each in access_problems(match, Mode.OBSERVE)}
    return [each for each in result.problems if each not in of_access]


def _describe(session: Session, result: Fit, text: str) -> EstateReport:
    datasets = result.matches.get("datasets")
    declares = datasets and "storage_backend" in datasets.columns
    objections = objections_to_iceberg(session, result.mapping) if declares else None
    sql = {mode.value: list(grants(session, result, mode)) for mode in Mode}
    sql["admit_values"] = list(dict.fromkeys(each.remedy for each in result.objections))
    sql["admit_iceberg"] = []
    if declares:
        # Both at once, since a second widening of one constraint would undo the first.
        refusing = objections_to_iceberg(session, result.mapping, Substrate.S3)
        sql["admit_iceberg" if objections else "admit_values"] += [each.remedy for each in refusing]
    sql["facts"] = [] if _structural_problems(result) else [facts_query(result)]
    sql["indexes"] = []  # Known only once the rows can be read.
    return EstateReport(result, text, objections, sql)


def _prove(address: Address, report: EstateReport, writes: bool, *, infers: bool) -> list[str]:
    """Reads and writes through temporary views. Returns the templates, if it `infers` any."""
    if not report.attachable:
        return []
    result, names = report.fit, list[str]()
    listing = _read_catalog(report)  # First, so that no transaction is open meanwhile.
    with rolled_back(address) as session:
        views = Views(session, TEMPORARY)
        try:
            views.create(result, Mode.GOVERN)
        except (psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.InsufficientPrivilege):
            report.unchecked.append(Note("TEMPORARY", _NO_VIEWS))
            return []
        if not writes:
            session.execute("SET TRANSACTION READ ONLY")
        result.warnings += shared_names(views)
        report.sample = sample_rows(views)
        report.sql["indexes"] = list(missing_key_indexes(views, result))
        if listing:
            entries = DatasetClues.read_all(views, result.mapping.iceberg)
            if infers:
                names = _inferred(entries, listing, result.mapping)
            if names:
                how = result.mapping.iceberg.model_copy(update={"names": names})
                result.mapping = result.mapping.model_copy(update={"iceberg": how})
            _verify(views, report, entries, listing)
        if writes:
            report.trials = try_writes(views, result, admits_iceberg=bool(report.admits_iceberg))
    return names


def _read_catalog(report: EstateReport) -> Listing | None:
    try:
        if _is_builtin() and not settings.DATABASE_URL:
            report.unchecked.append(_NO_CATALOG)
        else:
            return Listing.read(open_catalog_as_admin(), settings.SHARED_WAREHOUSE)
    except (StorageError, DatabaseError) as error:
        unread = Note("catalog", f"It could not be read: {error}")
        report.unchecked.append(_NO_CATALOG if _is_builtin() else unread)
    return None


def _inferred(entries: list[DatasetClues], listing: Listing, mapping: Mapping) -> list[str]:
    """Infers templates for the datasets that no recorded place leads to a table."""
    by_path = mapping.iceberg.model_copy(update={"names": []})
    owned = {table: each for each in entries for table in listing.candidates(each, by_path)[:1]}
    owners = set(owned.values())
    others = [each for each in entries if each not in owners]
    names = infer(others, (each for each in listing.tables if each not in owned), listing)
    # New tables need a name, even where every old one is found by its recorded place.
    return list(names or infer(entries, listing.tables, listing))


def _verify(
    views: Views, report: EstateReport, entries: list[DatasetClues], listing: Listing
) -> None:
    mapping = report.fit.mapping
    if listing.shared_id is None and not _is_builtin():
        report.fit.problems.append(_wrong_shared_warehouse(entries, listing))
        return
    how = mapping.iceberg
    tables = {each.id: best.uuid for each in entries for best in listing.candidates(each, how)[:1]}
    verification = verify(views, mapping, entries, listing, tables | recorded_tables(views))
    if _is_builtin() and verification.expected and not (verification.matched or listing.tables):
        report.unchecked.append(_NO_CATALOG)  # The application's tables are in some other one.
    else:
        report.verification = verification


def _wrong_shared_warehouse(entries: list[DatasetClues], listing: Listing) -> Note:
    registered = {entry.warehouse_id for entry in entries}
    sizes = Counter(table.ref.warehouse_id for table in listing.tables)
    likely = sorted(listing.warehouses, key=lambda w: (w.id in registered, -sizes[w.id]))
    names = ", ".join(each.name for each in likely[:20])
    says = _("The catalog has no warehouse {name}. Name the shared one of: {names}.")
    return Note("CARBON_SHARED_WAREHOUSE", says.format(name=settings.SHARED_WAREHOUSE, names=names))


def _is_builtin() -> bool:
    return not any(settings.CATALOGS)


def _suggestion(guessed: Json, names: list[str], result: Fit) -> str:
    notes = ("" if names else _NO_NAMES) + (_NO_USER if NO_USER in result.warnings else "")
    iceberg = guessed["iceberg"] | ({"names": names} if names else {})
    return _HEADING + notes + as_toml(guessed | {"iceberg": iceberg})
