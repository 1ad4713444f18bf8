"""Records access events. Each commits on its own, so that no rollback can erase it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from uuid import uuid4

import orjson
from django.db import connections

from governance.models import Principal, Privilege
from governance.refusals import Refusal, as_refusal
from governance.vending.belt import AccessTarget
from storage.errors import StorageError

GRANTED, REFUSED = "granted", "refused"

_INSERT = """
    INSERT INTO access_events (id, principal, workspace_id, dataset_id, action, privilege,
                               outcome, location, expires_at, detail)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
"""


def record(
    target: AccessTarget,
    privilege: Privilege,
    *,
    actor: Principal,
    action: str,
    outcome: str = GRANTED,
    expires_at: datetime | None = None,
    **detail: Any,
) -> None:
    who = (uuid4(), actor.name, target.workspace_id, target.dataset_id)
    what = (action, str(privilege), outcome, target.location, expires_at)
    with connections["journal"].cursor() as cursor:
        cursor.execute(_INSERT, [*who, *what, orjson.dumps(detail).decode()])


def record_refusal(
    target: AccessTarget, privilege: Privilege, refusal: Refusal, *, actor: Principal, action: str
) -> None:
    # A refusal may quote its request, and PostgreSQL's JSON takes no NUL or half a character.
    reason = refusal.detail.replace("\0", "").encode(errors="replace").decode()
    why: dict[str, Any] = {"code": refusal.code, "reason": reason}
    record(target, privilege, actor=actor, action=action, outcome=REFUSED, **why)


@contextmanager
def refusals_recorded(
    target: AccessTarget, privilege: Privilege, *, actor: Principal, action: str
) -> Iterator[None]:
    """Raises each as a Refusal, once it is on the record."""
    try:
        yield
    except (Refusal, StorageError) as error:
        refusal = as_refusal(error)
        record_refusal(target, privilege, refusal, actor=actor, action=action)
        raise refusal from None
