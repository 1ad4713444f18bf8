"""`Idempotency-Key`: a repeated request has no second effect, and gets an equivalent answer.

Only a short note of the effect is kept. The answer is made from it afresh, so that no credential
is stored, and none reaches a caller who has lost the grant since.
"""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar
from uuid import UUID, uuid4, uuid5

import orjson
from django.db import transaction
from django.http import HttpResponse

from governance import locks
from governance.iceberg_rest import errors
from governance.iceberg_rest.request import CatalogRequest
from governance.refusals import Invalid, KeyReused, Refusal
from storage.errors import StorageError
from storage.prepared import fetch_row

MAX_KEY_LENGTH = 255
FINAL_REFUSALS = (400, 404, 409)

_RECALL = """
    SELECT fingerprint = %(fingerprint)s, status, body FROM governance_idempotentrequest
    WHERE principal_id = %(principal)s AND key = %(key)s
"""
_KEEP = """
    INSERT INTO governance_idempotentrequest
        (principal_id, key, fingerprint, status, body, location)
    VALUES (%(principal)s, %(key)s, %(fingerprint)s, %(status)s, %(body)s, '')
"""

Note = TypeVar("Note")


class StoredRefusal(Exception):
    """The answer that this key was given, and always will be."""

    def __init__(self, status: int, body: bytes) -> None:
        self.response = HttpResponse(body, "application/json", status)


def idempotent(call: CatalogRequest, effect: Callable[[UUID], Note]) -> Note:
    """Runs the effect once for each key. It commits together with its note, which must be JSON.

    The effect is given an id that is the same for a repeated request: a commit to the catalog
    can outlive a crash that loses the note.
    """
    key, actor = call.header("IDEMPOTENCY_KEY"), call.actor
    if not key:
        return effect(uuid4())
    if not (len(key) <= MAX_KEY_LENGTH and key.isprintable()):
        raise Invalid(f"An Idempotency-Key has 1 to {MAX_KEY_LENGTH} printable characters.")
    fingerprint = _fingerprint(call)
    request = {"principal": actor.id, "key": key, "fingerprint": fingerprint}
    effect_id = uuid5(actor.id, f"{key}\n{fingerprint}")
    try:
        status, body = _once(request, lambda: (200, orjson.dumps(effect(effect_id))))
    except (Refusal, StorageError) as error:
        refusal = errors.render(error, writing=True)
        if refusal.status_code not in FINAL_REFUSALS:
            raise
        status, body = _once(request, lambda: (refusal.status_code, refusal.content))
    if status != 200:
        raise StoredRefusal(status, body)
    note: Note = orjson.loads(body)
    return note


@transaction.atomic
def _once(request: dict[str, Any], outcome: Callable[[], tuple[int, bytes]]) -> tuple[int, bytes]:
    """Returns the status and the body that are kept for the key. If none are, it keeps these."""
    locks.transaction_lock(locks.Lock.IDEMPOTENCY, request["principal"], request["key"])
    if kept := fetch_row(_RECALL, request):
        same, status, body = kept
        if not same:
            raise KeyReused("This Idempotency-Key was sent with another request. Use a new key.")
    else:
        status, body = outcome()
        fetch_row(_KEEP, request | {"status": status, "body": body})
    return status, body


def _fingerprint(call: CatalogRequest) -> str:
    operation = f"{call.request.method} {call.request.get_full_path()}\n"
    return hashlib.sha256(operation.encode() + call.raw_body).hexdigest()
