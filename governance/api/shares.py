"""Says which routes are long requests, and whose share each of them uses."""

from collections.abc import Mapping
from contextlib import suppress
from uuid import UUID

from rest_framework.request import Request

from governance.access import shares
from governance.access.shares import Share
from governance.api.bodies import body_of
from governance.datasets.placement import find_workspace
from governance.models import Principal
from governance.refusals import Refusal

READS = {"object-rows": Share.WORK, "object-aggregate": Share.WORK, "object-stream": Share.DOWNLOAD}
QUERIES = ("sql-list", "equivalence-list")


def take_share(request: Request, actor: Principal) -> None:
    """Takes a place for a long request. Call it once the body is in, and outside a transaction."""
    assert request.resolver_match
    route, path = request.resolver_match.url_name or "", request.resolver_match.kwargs
    if share := _share_of(route, request.method):
        is_new = request.method == "POST" and "id" not in path
        named = _named_tenant(request, actor) if is_new else None
        shares.take(share, named or shares.tenant_of(actor, path.get("id")))


def _share_of(route: str, method: str | None) -> Share | None:
    if method in ("GET", "HEAD"):
        return READS.get(route)
    if route in QUERIES:
        return Share.QUERY
    # A change to an object may wait for as long as a write to it lasts.
    is_long = route.startswith(("object-", "upload-")) and route != "object-credentials"
    return Share.WORK if is_long else None


def _named_tenant(request: Request, actor: Principal) -> UUID | None:
    named = request.data.get("workspace") if isinstance(request.data, Mapping) else None
    body_of(request).seek(0)
    if isinstance(named, str) and named.isprintable():
        with suppress(Refusal):  # The view says so.
            return find_workspace(named, actor).id
    return None
