"""Renders every error as the spec's `ErrorModel`. Clients act on the status and the type."""

import logging

import orjson
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import HttpResponse, UnreadablePostError

from governance import refusals
from governance.refusals import Refusal
from governance.tracing import request_id
from storage import errors
from storage.catalog.metadata.views import InvalidVersion

logger = logging.getLogger(__name__)


# Where the spec has a name of its own. Every other type is its code in camel case.
_TYPES = {
    "invalid": "BadRequest",
    "unauthenticated": "NotAuthorized",
    "name-taken": "AlreadyExists",
    "not-empty": "NamespaceNotEmpty",
    "conflict": "CommitFailed",
    "outcome-unknown": "CommitStateUnknown",
    "substrate-unavailable": "ServiceUnavailable",
    "provider-unavailable": "ServiceUnavailable",
    "no-bytes": "NoIcebergTable",
}
# An engine reads any 409 as "it exists already" or "commit again", so other ones are 400 here.
_CONFLICTS = {"name-taken", "not-empty", "conflict"}


class NoSuchWarehouseException(refusals.NotFound):
    code = "no-such-warehouse"


class NoSuchNamespaceException(refusals.NotFound):
    code = "no-such-namespace"


class NoSuchTableException(refusals.NotFound):
    code = "no-such-table"


class NoSuchViewException(refusals.NotFound):
    code = "no-such-view"


class IllegalArgument(refusals.Invalid):
    code = "illegal-argument"


class Unprocessable(Refusal):
    status, code = 422, "unprocessable-entity"


class WrongMethod(Refusal):
    status, code = 405, "unsupported-operation"


class InternalError(Refusal):
    status, code = 500, "internal-server-error"


def render(error: Exception, *, writing: bool) -> HttpResponse:
    refusal = _as_refusal(error, writing)
    status = 400 if refusal.status == 409 and refusal.code not in _CONFLICTS else refusal.status
    kind = _TYPES.get(refusal.code) or refusal.code.title().replace("-", "")
    message = refusal.detail.encode(errors="replace").decode()
    model = {"message": message, "type": f"{kind}Exception", "code": status}
    body = {"error": model | {"request_id": request_id()}}
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else refusal.headers
    return HttpResponse(orjson.dumps(body), "application/json", status, headers=headers)


def _as_refusal(error: Exception, writing: bool) -> Refusal:
    match error:
        case Refusal():
            return error
        case errors.NoSuchTable():
            return NoSuchTableException("Table does not exist in the catalog. Run a census.")
        case InvalidVersion():
            return IllegalArgument(str(error))
        case errors.CommitConflict():
            return refusals.Conflict(str(error))
        case errors.StorageError():
            return refusals.as_refusal(error)
        case BadRequest() | SuspiciousOperation() | UnreadablePostError():
            return refusals.Invalid(f"The request cannot be read: {error}")
    logger.error("The request failed.", exc_info=error)
    if writing:
        # Never a 409: an engine would take it for a clean failure, and delete its files.
        return refusals.OutcomeUnknown(
            f"Carbon failed (request {request_id()}), and the change may have landed. "
            "Repeat the request with the same Idempotency-Key, or load the table."
        )
    if refusals.is_database_lost(error):
        return refusals.SubstrateUnavailable("The database did not answer. Try again.")
    return InternalError(f"Carbon failed. Its log has the cause, under {request_id()}.")
