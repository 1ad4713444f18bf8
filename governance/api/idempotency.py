"""`Idempotency-Key`: a repeated POST gets the first one's answer, and has no second effect."""

import hashlib
from collections.abc import Callable
from typing import Any
from uuid import UUID, uuid4, uuid5

from django.db import transaction
from django.http import HttpResponse
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from governance import locks
from governance.api.bodies import MIB, body_of, media_type
from governance.models import IdempotentRequest, Principal
from governance.refusals import Invalid, KeyReused

HEADER = "Idempotency-Key"
MAX_KEY_LENGTH = 255

# The headers of an answer that holds a secret. Its key is bound to the request like any other,
# but the answer is not kept: a repeat is authorized, recorded and answered afresh.
SECRET = {"Cache-Control": "no-store"}
NOT_KEPT = 0  # in place of a status


class ShownOnce(Response):
    """An answer that holds a secret which its request made. A repeat gets null in its place."""

    def __init__(self, data: dict[str, Any], *, secret: str, location: str) -> None:
        super().__init__(data, 201, headers=SECRET | {"Location": location})
        self.without_secret = JSONRenderer().render(data | {secret: None})


def idempotent(
    request: Request, actor: Principal, answer: Callable[[], HttpResponse]
) -> HttpResponse:
    """Answers once for each key, and replays that answer to a repeat.

    The effect and the kept answer commit together. A refusal is not kept, so it may be retried.
    """
    key = request.headers.get(HEADER)
    if key is None:
        return answer()
    if not (0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
        raise Invalid(f"A key has 1 to {MAX_KEY_LENGTH} printable characters.", field=HEADER)
    fingerprint = _fingerprint(request)
    with transaction.atomic():
        locks.transaction_lock(locks.Lock.IDEMPOTENCY, actor.id, key)
        if kept := IdempotentRequest.objects.filter(principal=actor, key=key).first():
            if kept.fingerprint != fingerprint:
                why = "This key was sent with another request. Use a new key."
                raise KeyReused(why, field=HEADER)
            if kept.status == NOT_KEPT:
                return answer()
            headers = {"Idempotent-Replayed": "true"}
            headers |= {"Location": kept.location} if kept.location else {}
            return HttpResponse(bytes(kept.body), "application/json", kept.status, headers=headers)
        response = answer()
        if response.status_code < 300:
            status, body = _to_keep(response)
            IdempotentRequest.objects.create(
                principal=actor,
                key=key,
                fingerprint=fingerprint,
                status=status,
                body=body,
                location=response.get("Location", ""),
            )
        return response


def effect_id(request: Request, actor: Principal) -> UUID:
    """Returns an id that is the same for a repeated request.

    A write to Iceberg can outlive a crash that loses the kept answer, and is recognised by it.
    """
    key = request.headers.get(HEADER)
    return uuid5(actor.id, f"{key}\n{_fingerprint(request)}") if key else uuid4()


def _to_keep(response: HttpResponse) -> tuple[int, bytes]:
    if isinstance(response, ShownOnce):
        return response.status_code, response.without_secret
    if "no-store" in response.get("Cache-Control", ""):
        return NOT_KEPT, b""
    return response.status_code, response.content


def _fingerprint(request: Request) -> str:
    digest = hashlib.sha256(f"{request.get_full_path()}\n{media_type(request)}\n".encode())
    if media_type(request) == "multipart/form-data":
        # A client picks a new boundary each time, so the parts count and their framing does not.
        parts: Any = request.data
        for name, values in sorted(parts.lists()):
            for value in values:
                part = value.chunks() if hasattr(value, "chunks") else [value.encode()]
                inner = hashlib.sha256(f"{name}\n".encode())
                for chunk in part:
                    inner.update(chunk)
                digest.update(inner.digest())
        return digest.hexdigest()
    body = body_of(request)
    while chunk := body.read(MIB):
        digest.update(chunk)
    body.seek(0)
    return digest.hexdigest()
