"""Records what services report about the storage keys that they hold."""

from django.db import transaction

from governance import locks
from governance.access import audit
from governance.access.privileges import require_operator, require_owner
from governance.models import Clock, Principal, ReportedKey
from storage.messages import _


@transaction.atomic
def report_key(
    service: str, *, fingerprint: str, scope: str, works: bool, actor: Principal
) -> ReportedKey:
    """Replaces that service's last report. A service speaks for itself, an operator for any."""
    if not (actor.kind == Principal.Kind.SERVICE and actor.name == service):
        require_operator(actor, _("report another service's key"))
    locks.transaction_lock(locks.Lock.REPORTED_KEY, service)
    facts = {"fingerprint": fingerprint, "scope": scope, "works": works}
    key, __ = ReportedKey.objects.update_or_create(
        service=service, defaults={**facts, "reported_at": Clock()}
    )
    audit.record("key-reported", key, actor=actor, **facts)
    key.refresh_from_db()
    return key


@transaction.atomic
def withdraw_report(key: ReportedKey, *, actor: Principal) -> None:
    """Deletes a report. That closes findings on no evidence, so only an owner may."""
    require_owner(actor, _("withdraw a key's report"))
    if ReportedKey.objects.filter(id=key.id).delete()[0]:
        audit.record("key-withdrawn", key, actor=actor, fingerprint=key.fingerprint)
