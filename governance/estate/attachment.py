"""Whether Carbon is attached to an owner's estate, and what that means for each connection."""

from enum import StrEnum
from types import TracebackType
from typing import Any

import orjson
import psycopg
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import DatabaseErrorWrapper
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from pydantic import TypeAdapter

from governance.refusals import EstateRefused, EstateUnreachable, Invalid, Observing
from storage import interlock
from storage.messages import _, pack, unpack


def remember(**parts: object) -> None:
    """Keeps what was last seen of those parts of the estate, with the time, for the console."""
    now = timezone.now()
    document = {name: {"at": now, "seen": part} for name, part in parts.items()}
    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE carbon.estate_attachment SET seen = seen || %s::jsonb",
            [orjson.dumps(pack(TypeAdapter(Any).dump_python(document))).decode()],
        )


def recall() -> dict[str, Any]:
    """Each part by its name, and its time by `<name>_at`."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT seen::text FROM carbon.estate_attachment")
        parts = unpack(orjson.loads(cursor.fetchone()[0]))
    times = {f"{name}_at": parse_datetime(part["at"]) for name, part in parts.items()}
    return times | {name: part["seen"] for name, part in parts.items()}


WRITE_FUNCTION = "estate_write_"
# SQLSTATEs that the write triggers raise about the application's user.
USER_MISSING, USER_UNKNOWN = "CB001", "CB002"
# Bad data, a constraint, a missing grant, and a trigger's own RAISE.
_OBJECTIONS = ("22", "23", "42501", "P0")


class Mode(StrEnum):
    OBSERVE = "observe"
    GOVERN = "govern"


# By database. Once one has an estate its mode never changes: governing takes another database.
_modes: dict[str, Mode | None] = {}


def current_mode() -> Mode | None:
    """None where the estate's tables are Carbon's own."""
    connection.ensure_connection()
    return _modes.get(connection.settings_dict["NAME"])


def mapping_text() -> str:
    with connection.cursor() as cursor:
        cursor.execute("SELECT mapping FROM carbon.estate_attachment")
        return str(cursor.fetchone()[0])


def on_connect(connection: BaseDatabaseWrapper, **details: Any) -> None:
    """Sets the interlock. All work needs the database, so no write can start before this."""
    if connection.alias == "catalog":
        return
    database = connection.settings_dict["NAME"]
    if database not in _modes:
        attached, founded = connection.connection.execute(
            "SELECT to_regclass('carbon.estate_attachment'),"
            " to_regclass('carbon.governance_installation')"
        ).fetchone()
        if attached:
            [(mode,)] = connection.connection.execute("SELECT mode FROM carbon.estate_attachment")
            _modes[database] = Mode(mode)
        elif founded:
            _modes[database] = None
    mode = _modes.get(database)
    interlock.engage(_observing if mode == Mode.OBSERVE else None)
    errors = _EstateErrors if mode else DatabaseErrorWrapper
    vars(connection)["wrap_database_errors"] = errors(connection)


def _observing() -> Observing:
    return Observing(
        _(
            "Carbon is attached in observe mode, and changes nothing in the estate, the catalog or "
            "the bucket. To make changes, attach it in govern mode."
        )
    )


def _link_failed(error: psycopg.Error) -> bool:
    """postgres_fdw could not connect, or the owner has taken away a grant, table or column."""
    state, is_remote = error.sqlstate or "", (error.diag.context or "").startswith("remote")
    return state in ("08001", "08006") or (state.startswith("42") and is_remote)


def _unreachable(error: psycopg.Error) -> EstateUnreachable:
    said = (error.diag.message_detail or error.diag.message_primary or "").partition("\n")[0]
    # Without the server's address, which a tenant has no need to know.
    cause = said.rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
    return EstateUnreachable(
        _(
            "Cannot read the estate's database: {cause}. If its address, login or tables have "
            "changed, attach it again."
        ).format(cause=cause)
    )


def user_refusal(error: psycopg.Error) -> Invalid | None:
    table = error.diag.table_name
    if error.sqlstate == USER_MISSING:
        return Invalid(
            _(
                "Each row of {table} needs one of the application's users. Give a birth "
                "created_by, or have an owner set created_by in the mapping."
            ).format(table=table),
            field="created_by",
        )
    if error.sqlstate == USER_UNKNOWN:
        return Invalid(
            _(
                "{table} refuses the created_by of this request, or else of the mapping. Give the "
                "id of one of the application's users."
            ).format(table=table),
            field="created_by",
        )
    return None


def write_refusal(error: BaseException | None) -> EstateRefused | None:
    """The refusal for an error from a write to the owner's table, if their side objected."""
    if isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith(_OBJECTIONS):
        return EstateRefused(
            _(
                "The estate's database refused the write: {primary}. `carbon estate check "
                "--mapping` shows what it needs."
            ).format(primary=error.diag.message_primary)
        )
    return None


class _EstateErrors(DatabaseErrorWrapper):
    """What the owner's side refuses is a refusal, and no failure of Carbon's."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction) and interlock.engaged():
            raise _observing() from None
        if isinstance(error, psycopg.Error) and interlock.engaged() and _link_failed(error):
            raise _unreachable(error) from None
        if isinstance(error, psycopg.Error) and (refusal := user_refusal(error)):
            raise refusal from None
        if (
            isinstance(error, psycopg.Error)
            and WRITE_FUNCTION in (error.diag.context or "")
            and (refused := write_refusal(error))
        ):
            raise refused from None
        super().__exit__(kind, error, traceback)
