"""The catalog's own connection, and what its failures mean to a caller."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, connections

from storage.errors import CatalogUnavailable
from storage.messages import _

ALIAS = "catalog"


@contextmanager
def reaching_database() -> Iterator[None]:
    """Turns a database error into `CatalogUnavailable`. Use it outside any transaction."""
    try:
        yield
    except Error as error:
        # Outside a request nothing else would replace a broken connection.
        with suppress(Error):
            connections[ALIAS].close()
        # The driver's message may quote a row or the connection's settings.
        cause = type(error.__cause__ or error).__name__
        why = _("The catalog's database failed: {cause}")
        raise CatalogUnavailable(why.format(cause=cause)) from error
