"""Whether Carbon is attached to an owner's estate, and what that means for each connection."""

from enum import StrEnum
from typing import Any

import orjson
import psycopg
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import DatabaseErrorWrapper
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from pydantic import TypeAdapter

from governance.estate.raw_sql import execute
from governance.refusals import EstateRefused, EstateUnreachable, Invalid, Observing
from storage import interlock
from storage.messages import _, pack, unpack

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
    """Returns the attachment's mode, or None where the estate's tables are Carbon's own."""
    connection.ensure_connection()
    return _modes.get(connection.settings_dict["NAME"])


def mapping_text() -> str:
    return str(execute("SELECT mapping FROM carbon.estate_attachment")[0][0])


def remember(**parts: object) -> None:
    """Keeps what was last seen of those parts of the estate, with the time, for the console."""
    now = timezone.now()
    document = {name: {"at": now, "seen": part} for name, part in parts.items()}
    seen = orjson.dumps(pack(TypeAdapter(Any).dump_python(document))).decode()
    execute("UPDATE carbon.estate_attachment SET seen = seen || %s::jsonb", [seen])


def recall() -> dict[str, Any]:
    """Returns each remembered part by its name, and its time by `<name>_at`."""
    parts = unpack(orjson.loads(execute("SELECT seen::text FROM carbon.estate_attachment")[0][0]))
    times = {f"{name}_at": parse_datetime(part["at"]) for name, part in parts.items()}
    return times | {name: part["seen"] for name, part in parts.items()}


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
    why = _(
        "Carbon is attached in observe mode, and changes nothing in the estate, the catalog or "
        "the bucket. To make changes, attach it in govern mode."
    )
    return Observing(why)


def _link_failed(error: psycopg.Error) -> bool:
    """Whether postgres_fdw could not connect, or the owner took away a grant, table or column."""
    state, is_remote = error.sqlstate or "", (error.diag.context or "").startswith("remote")
    return state in ("08001", "08006") or (state.startswith("42") and is_remote)


def _unreachable(error: psycopg.Error) -> EstateUnreachable:
    said = (error.diag.message_detail or error.diag.message_primary or "").partition("\n")[0]
    # Without the server's address, which a tenant has no need to know.
    cause = said.rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
    why = _(
        "Cannot read the estate's database: {cause}. If its address, login or tables have "
        "changed, attach it again."
    )
    return EstateUnreachable(why.format(cause=cause))


def user_refusal(error: psycopg.Error) -> Invalid | None:
    """Returns the refusal for a write that failed on the application's user, if this one did."""
    if error.sqlstate == USER_MISSING:
        why = _(
            "Each row of {table} needs one of the application's users. Give a birth "
            "created_by, or have an owner set created_by in the mapping."
        )
    elif error.sqlstate == USER_UNKNOWN:
        why = _(
            "{table} refuses the created_by of this request, or else of the mapping. Give the "
            "id of one of the application's users."
        )
    else:
        return None
    return Invalid(why.format(table=error.diag.table_name), field="created_by")


def write_refusal(error: BaseException | None) -> EstateRefused | None:
    """Returns the refusal for an error from a write to the owner's table, if that objected."""
    if not (isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith(_OBJECTIONS)):
        return None
    why = _(
        "The estate's database refused the write: {cause}. `carbon estate check --mapping` shows "
        "what it needs."
    )
    return EstateRefused(why.format(cause=error.diag.message_primary))


class _EstateErrors(DatabaseErrorWrapper):
    """Raises what the owner's database refuses as a refusal, and not as Carbon's failure."""

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, psycopg.Error):
            if interlock.engaged() and isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                raise _observing() from None
            if interlock.engaged() and _link_failed(error):
                raise _unreachable(error) from None
            is_write = WRITE_FUNCTION in (error.diag.context or "")
            if refusal := user_refusal(error) or (write_refusal(error) if is_write else None):
                raise refusal from None
        super().__exit__(kind, error, traceback)
