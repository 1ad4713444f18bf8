"""Asks the database that holds the estate's real tables what it would refuse."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

from governance.estate.attach.constraints import Objection, objections_to_iceberg
from governance.estate.attach.introspection import Session, read_only
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.remote import linked_address
from governance.estate.attachment import Mode, current_mode


@contextmanager
def estate_session() -> Iterator[Session]:
    """Carbon's own connection or, for an observer, a new one to the observed database."""
    if current_mode() == Mode.OBSERVE:
        with read_only(linked_address(connection.connection)) as session:
            yield session
    else:
        with connection.wrap_database_errors:
            yield connection.connection


def live_objections() -> list[Objection]:
    """Lists what would refuse `iceberg` in the real table behind this installation's `datasets`."""
    mapping = Mapping.attached()
    with estate_session() as session:
        return objections_to_iceberg(session, mapping)
