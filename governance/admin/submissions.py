"""Guards every form of the console: a repeat has no second effect, and a stale one has none.

A form needs only `{% csrf_token %}`. Django masks that token anew for each page, so with the
form's values it names one submission. Beside it, `templatetags.forms` puts when the page was drawn.
"""

import json
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from hashlib import file_digest
from typing import Any
from uuid import UUID, uuid4

from cryptography.fernet import Fernet
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.db.models import F, Q
from django.http import Http404, HttpResponse, HttpResponseBase
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from governance import locks
from governance.access.audit_sentences import tell
from governance.access.privileges import describable_datasets
from governance.i18n import translated
from governance.instants import InstantField
from governance.models import AuditRecord, Clock, IdempotentRequest, Principal
from governance.refusals import Conflict, Invalid, Refusal, Stale
from storage.errors import StorageError

# Routes that overwrite nothing, whatever has happened to the object in their address.
NEVER_STALE = {"comment", "new-catalog", "new-schema", "cancel-plan"}
# Audit actions that leave their subject itself as it was.
HARMLESS = ("granted", "revoked", "token-issued", "token-revoked", "unlocked", "expired-snapshots")
MAX_TOLD = 5

SECRET_SHOWN_FOR = timedelta(minutes=5)
# A button that stays on its page may be pressed again on purpose, after this long.
DOUBLE_PRESS = timedelta(seconds=5)
LEAVING = ("Location", "HX-Redirect", "HX-Refresh")
UNFINISHED = 0  # in place of a status


class SecretPage(HttpResponse):
    """Shows a secret that its request made. A repeat is shown the same one, for a short while."""


def database_time() -> datetime:
    """The time by the clock that dates audit records."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp()")
        now: datetime = cursor.fetchone()[0]
    return now


def answer_once(request: Any, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Answers a POST with the view, unless it is a repeat or is stale."""
    route = request.resolver_match
    ids = {name: each for name, each in route.kwargs.items() if isinstance(each, UUID)}
    subjects = {} if route.url_name in NEVER_STALE else ids
    submission = Submission(request)
    # Forms about one object take turns, so that the second sees what the first did.
    with locks.session_lock(
        locks.Lock.IDEMPOTENCY, *subjects.values() or [submission.key], wait=True
    ):
        if earlier := submission.earlier_answer():
            return earlier
        _require_unchanged(request, subjects)
        return submission.answer(view)


class Submission:
    """One form with its values, and the answer that it got.

    The answer is encrypted with a key made from the request, which is stored nowhere.
    """

    def __init__(self, request: Any) -> None:
        self.request = request
        # Only a test can send no token.
        token = request.POST.get("csrfmiddlewaretoken") or request.headers.get("X-CSRFToken")
        sent = [token or uuid4().hex, request.get_full_path(), sorted(request.POST.lists())]
        for name, files in sorted(request.FILES.lists()):
            for file in files:
                sent += [name, file_digest(file.file, "sha256").hexdigest()]
                file.seek(0)
        key, secret = (
            salted_hmac(f"carbon.forms.{use}", json.dumps(sent), algorithm="sha256").digest()
            for use in ("key", "answer")
        )
        self.key, self.cipher = f"form/{key.hex()}", Fernet(urlsafe_b64encode(secret))
        self.rows = IdempotentRequest.objects.filter(principal=request.user, key=self.key)
        self.is_form = "drawn" in request.POST

    def earlier_answer(self) -> HttpResponse | None:
        kept = self.rows.annotate(age=Clock() - F("created_at")).first()
        if kept is None:
            return None
        if kept.age > DOUBLE_PRESS and not self.is_form:
            self.rows.delete()
            return None
        if kept.status == UNFINISHED:
            why = _("This was sent before, and Carbon failed while at it. See whether it was done.")
            raise Conflict(why)
        headers, content, has_secret = json.loads(self.cipher.decrypt(bytes(kept.body)))
        if has_secret and kept.age > SECRET_SHOWN_FOR:
            why = _("This was done before. If its token is lost, revoke it and issue another.")
            raise Conflict(why)
        if headers:
            messages.success(self.request, _("This was sent twice. The repeat changed nothing."))
        return HttpResponse(content, status=kept.status, headers=headers)

    def answer(self, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
        """Notes the attempt first, so that not even a crash lets it take effect twice."""
        self.rows.create(principal=self.request.user, key=self.key, status=UNFINISHED, body=b"")
        try:
            response = view()
        except (Refusal, StorageError, Http404, PermissionDenied):
            self.rows.delete()
            raise
        if isinstance(response, HttpResponse) and self._says_done(response):
            headers = {name: response[name] for name in LEAVING if name in response}
            body = json.dumps([headers, response.text, isinstance(response, SecretPage)])
            encrypted = self.cipher.encrypt(body.encode())
            self.rows.update(status=response.status_code, body=encrypted, created_at=Clock())
        else:
            self.rows.delete()
        return response

    def _says_done(self, response: HttpResponse) -> bool:
        """A form that stays on its page was refused, or only read something, as a preview does."""
        if isinstance(response, SecretPage) or any(name in response for name in LEAVING):
            return True
        is_lone_button = bool(self.request.htmx) and not self.is_form
        return is_lone_button and response.status_code < 400


def _require_unchanged(request: Any, subjects: Mapping[str, UUID]) -> None:
    """Refuses if the audit log has a change to a subject that is newer than the form's page."""
    try:
        drawn = InstantField(required=False).clean(request.POST.get("drawn"))
    except ValidationError:
        raise Invalid(_("This form is damaged. Open its page again.")) from None
    if not (drawn and subjects):
        return
    about = Q(pk=None)
    for name, subject in subjects.items():
        if _may_know_of(request.user, subject):
            about |= Q(subject_id=str(subject)) | Q(detail__contains={name: str(subject)})
    since = AuditRecord.objects.filter(about, at__gt=drawn).exclude(action__in=HARMLESS)
    latest = since.select_related("actor").order_by("-at")[:MAX_TOLD]
    if not latest:
        return
    said = [_("Nothing was done, because this changed after you opened the page.")]
    if request.user.role:  # The audit log is for them alone.
        said += [translated(record.sentence) for record in reversed(tell(latest))]
    raise Stale(" ".join(said))


def _may_know_of(user: Principal, subject: UUID) -> bool:
    is_own = bool(user.role) or subject == user.id
    return is_own or describable_datasets(user).filter(id=subject).exists()
