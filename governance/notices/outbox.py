"""Puts notices in the outbox. One commits with its event, or not at all."""

from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import connection, transaction

from governance import jobs
from governance.access import audit
from governance.access.privileges import require_operator
from governance.models import Clock, Delivery, Notice, Principal
from governance.refusals import Conflict, NotFound
from storage.messages import _

MAX_QUOTE_LENGTH = 300


def post(
    kind: Notice.Kind,
    about: object,
    *,
    title: str,
    text: str,
    path: str,
    data: dict[str, Any],
    to: Iterable[str] | None = None,
) -> Notice | None:
    """Queues a notice for every destination, or those in `to`. With none, nothing is kept."""
    assert connection.in_atomic_block, "A notice and its event commit together."
    names = list(settings.NOTIFY if to is None else to)
    if not names:
        return None
    content = {"title": title, "text": text, "path": path, "data": data}
    notice, is_new = Notice.objects.get_or_create(kind=kind, about=str(about), defaults=content)
    if is_new:
        Delivery.objects.bulk_create(Delivery(notice=notice, destination=name) for name in names)
        jobs.enqueue("deliver_notices")
    return notice


def quoted(text: object) -> str:
    """Cuts a user's text to one short line, so that it can forge no header and no line."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    if len(line) > MAX_QUOTE_LENGTH:
        return f"{line[: MAX_QUOTE_LENGTH - 1]}…"
    return str(text) if str(text) == line else line  # A message that is such a line stays one.


@transaction.atomic
def send_test(destination: str, *, actor: Principal) -> None:
    require_operator(actor, _("send a test notice"))
    _require_known(destination)
    notice = post(
        Notice.Kind.TEST,
        uuid4(),
        title=_("A test notice"),
        text=_("This destination works. The test was sent by {actor}.").format(actor=quoted(actor)),
        path="/notices/",
        data={"sender": actor.name},
        to=[destination],
    )
    assert notice
    audit.record("tested", notice, actor=actor, destination=destination)


@transaction.atomic
def retry(delivery: Delivery, *, actor: Principal) -> None:
    """Sends a delivery again at once, with a full round of attempts."""
    require_operator(actor, _("retry a notice"))
    unsent = Delivery.objects.filter(id=delivery.id).exclude(state=Delivery.State.SENT)
    if not unsent.update(state=Delivery.State.PENDING, attempts=0, not_before=Clock()):
        raise Conflict(_("This notice has been sent, so there is nothing to retry."))
    _require_known(delivery.destination)
    detail = {"destination": delivery.destination, "delivery": delivery.id}
    audit.record("retried", delivery.notice, actor=actor, **detail)
    jobs.enqueue("deliver_notices")


def _require_known(destination: str) -> None:
    if destination not in settings.NOTIFY:
        why = _("The settings have no destination named {destination!r}.")
        raise NotFound(why.format(destination=quoted(destination)))
