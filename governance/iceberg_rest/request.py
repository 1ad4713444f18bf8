"""Reads an engine's request: who sent it, what it names, its body, and the page that it wants."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from uuid import UUID

import orjson
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse

from governance.access import shares, tokens
from governance.access.json_bodies import MAX_JSON_BYTES, read_json
from governance.access.privileges import visible_workspaces
from governance.access.rate_limits import meter
from governance.iceberg_rest.errors import NoSuchWarehouseException
from governance.models import Catalog, Principal
from governance.refusals import Invalid, TooLarge
from storage.catalog.metadata.json_input import JsonObject, refuse_nul

MAX_PAGE_SIZE = 1000
SEPARATOR = "\x1f"
NO_SUCH_PREFIX = "There is no such prefix. Take it from /v1/config."

Named = TypeVar("Named", bound=Model)


@dataclass(frozen=True)
class Name:
    """A table or a view. One that came in a URL may have `+` for a space."""

    levels: tuple[str, ...]
    name: str
    from_url: bool = False

    @classmethod
    def read(cls, identifier: JsonObject) -> "Name":
        return cls(tuple(identifier.texts("namespace")), identifier.name("name"))

    def __str__(self) -> str:
        return ".".join([*self.levels, self.name])


@dataclass
class CatalogRequest:
    request: HttpRequest
    path: dict[str, str]
    _actor: Principal | None = None

    @cached_property
    def secret(self) -> str:
        return tokens.bearer_secret(self.header("AUTHORIZATION"))

    @property
    def actor(self) -> Principal:
        return self._actor or self.admit(tokens.authenticate(self.secret))

    @property
    def may_have_written(self) -> bool:
        return self._actor is not None and self.request.method in ("POST", "DELETE")

    def admit(self, principal: Principal) -> Principal:
        """Takes the principal as the caller, and counts the request once against their rate."""
        if self._actor is None:
            meter.count(principal)
            self.request.META[shares.CALLER] = principal
        self._actor = principal
        return principal

    @cached_property
    def catalog_id(self) -> UUID:
        try:
            return UUID(self.path["prefix"])
        except ValueError:
            raise NoSuchWarehouseException(NO_SUCH_PREFIX) from None

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(self.path["namespace"].split(SEPARATOR))

    @property
    def name(self) -> Name:
        return Name(self.levels, self.path.get("table") or self.path["view"], from_url=True)

    @cached_property
    def raw_body(self) -> bytes:
        declared = self.request.META.get("CONTENT_LENGTH") or "0"
        too_large = TooLarge(f"A body is at most {MAX_JSON_BYTES >> 20} MiB.")
        if declared.isdecimal() and (len(declared) > 12 or int(declared) > MAX_JSON_BYTES):
            raise too_large
        # Django reads nothing of a chunked body, since it has no length; the server can.
        chunked = "chunked" in self.header("TRANSFER_ENCODING").lower()
        source = self.request.META["wsgi.input"] if chunked else self.request
        body = bytearray()
        while chunk := source.read(1 << 20):
            body += chunk
            if len(body) > MAX_JSON_BYTES:
                raise too_large
        return bytes(body)

    @cached_property
    def body(self) -> JsonObject:
        refuse_nul(self.raw_body, "The body")
        return JsonObject(read_json(self.raw_body), "request")

    @cached_property
    def catalog(self) -> Catalog:
        visible = Catalog.objects.filter(workspace__in=visible_workspaces(self.actor))
        if catalog := visible.filter(id=self.catalog_id).first():
            return catalog
        raise NoSuchWarehouseException(NO_SUCH_PREFIX)

    def header(self, name: str) -> str:
        return str(self.request.META.get(f"HTTP_{name}", ""))

    def query(self, name: str) -> str | None:
        value = self.request.GET.get(name) if self.request.META.get("QUERY_STRING") else None
        if value and "\0" in value:
            raise Invalid(f"The parameter {name} holds a NUL character.")
        return value

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """Returns a query parameter that must be one of the choices. The first is the default."""
        value = (self.query(name) or choices[0]).lower()
        if value not in choices:
            raise Invalid(f"The parameter {name} is {' or '.join(choices)}.")
        return value


def answer(body: Any, status: int = 200, **headers: str) -> HttpResponse:
    return HttpResponse(orjson.dumps(body), "application/json", status, headers=headers)


def no_content() -> HttpResponse:
    return HttpResponse(status=204)


def page(call: CatalogRequest, rows: QuerySet[Named]) -> tuple[list[Named], str | None]:
    """One page and the next one's token, or everything for a client that does not page.

    A token is the last name sent, so that a page survives changes before it.
    """
    token, asked = call.query("pageToken"), call.query("pageSize")
    rows = rows.order_by("name")
    if token is None and asked is None:
        return list(rows), None
    if asked is not None and not (asked.isdecimal() and len(asked) < 11 and int(asked) > 0):
        raise Invalid("The parameter pageSize is a number from 1.")
    size = min(int(asked or MAX_PAGE_SIZE), MAX_PAGE_SIZE)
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
