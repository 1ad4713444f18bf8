"""Lists, a page at a time. A token is the last name sent, so a page survives changes before it."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import TypeVar

from django.db.models import Model, QuerySet

from governance.iceberg_rest.request import CatalogRequest
from governance.refusals import Invalid

LARGEST_PAGE = 1000

Named = TypeVar("Named", bound=Model)


def page(call: CatalogRequest, rows: QuerySet[Named]) -> tuple[list[Named], str | None]:
    """Everything, for a client that does not page."""
    token, asked = call.query("pageToken"), call.query("pageSize")
    rows = rows.order_by("name")
    if token is None and asked is None:
        return list(rows), None
    if asked is not None and not (asked.isdecimal() and len(asked) < 11 and int(asked) > 0):
        raise Invalid("The parameter pageSize is a number from 1.")
    size = min(int(asked or LARGEST_PAGE), LARGEST_PAGE)
    found = list((rows.filter(name__gt=_name_in(token)) if token else rows)[: size + 1])
    if len(found) <= size:
        return found, None
    return found[:size], urlsafe_b64encode(str(found[size - 1]).encode()).decode()


def _name_in(token: str) -> str:
    try:
        name = urlsafe_b64decode(token).decode()
    except ValueError:
        name = ""
    if not name or "\0" in name:
        raise Invalid("The pageToken is not one that Carbon gave. Start the list again.")
    return name
