"""Login lockouts: the hooks that django-axes calls, and lifting a lockout."""

from collections.abc import Mapping
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any

from axes.models import AccessAttempt
from axes.utils import reset
from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from governance.access import audit
from governance.access.privileges import require_owner
from governance.models import Principal
from governance.refusals import Conflict, NotFound
from storage.messages import _


def client_address(request: HttpRequest) -> str | None:
    return _outermost_address(request.META)


def client_network(environ: Mapping[str, Any]) -> str:
    """The client's address, or with IPv6 its /64, since one client has all of those."""
    address = _outermost_address(environ) or ""
    is_ipv6 = ":" in address and not IPv6Address(address).ipv4_mapped
    return str(ip_network(f"{address}/64", strict=False)) if is_ipv6 else address


def guesses_no_password(request: HttpRequest, credentials: Mapping[str, Any] | None) -> bool:
    """Whether this is a login at the identity provider, which throttles its own."""
    return "code_verifier" in (credentials or {})


def lockouts() -> QuerySet[AccessAttempt]:
    """Lists each name and address that cannot log in now, with `until` when."""
    failed = AccessAttempt.objects.filter(failures_since_start__gte=settings.AXES_FAILURE_LIMIT)
    ending = failed.annotate(until=F("attempt_time") + settings.AXES_COOLOFF_TIME)
    return ending.filter(until__gt=timezone.now())


def lift_lockout(principal: Principal, *, actor: Principal) -> None:
    require_owner(actor, _("lift a lockout"))
    if not lockouts().filter(username=principal.name).exists():
        raise Conflict(_("{name} is no longer locked out.").format(name=principal))
    unlock(principal.name, actor=actor)


@transaction.atomic
def unlock(name: str, *, actor: Principal | None = None) -> int:
    """Lifts a lockout, and returns how many clients had failures. Its callers authorize."""
    principal = Principal.objects.filter(name=name).first()
    if principal is None:
        raise NotFound(_("There is nobody named {name!r}.").format(name=name))
    if forgotten := int(reset(username=name)):
        audit.record("unlocked", principal, actor=actor or Principal.system())
    return forgotten


def _outermost_address(environ: Mapping[str, Any]) -> str | None:
    """Returns the address that the outermost proxy saw. What is left of it, the client wrote."""
    peer = environ.get("REMOTE_ADDR", "")
    hops = [*environ.get("HTTP_X_FORWARDED_FOR", "").split(","), peer]
    outermost = hops[-1 - settings.PROXIES] if len(hops) > settings.PROXIES else peer
    return _address(outermost) or _address(peer)


def _address(hop: str) -> str | None:
    host = hop.strip()
    if host.startswith("["):  # Some proxies add the port.
        host = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    try:
        return str(ip_address(host.partition("%")[0]))
    except ValueError:
        return None
