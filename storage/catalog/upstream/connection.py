"""Sends HTTP requests to an upstream catalog, with its token, time-outs and safe retries."""

import random
import threading
import time
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote_plus, urlsplit

import orjson
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError, MaxRetryError, ProxyError

from storage import errors
from storage.catalog.config import Login, Upstream
from storage.catalog.interface import Json
from storage.messages import _

ATTEMPTS = 3
CONNECT_SECONDS = 2
FIRST_PAUSE, MAX_PAUSE = 0.1, 2.0
EXPIRED = (401, 419)


class NoSuchRoute(errors.CatalogUnavailable):
    """A 404 that is not the spec's error. It may be a proxy's, so it does not mean "absent"."""


class DatabaseFailed(errors.CommitUnknown):
    """The catalog has finished with a write, and says that its own database failed."""


class _NotNow(Exception):
    """A request that changed nothing, and may succeed if it is sent again."""

    def __init__(self, reason: str, seconds: float = 0) -> None:
        self.reason, self.seconds = reason, seconds


class Connection:
    """Safe to share between threads, but not across a fork."""

    HEADERS: ClassVar[Mapping[str, str]] = {}
    # The errors, by status and type, whose status alone would mislead.
    ERRORS: ClassVar[Mapping[tuple[int, str], type[errors.StorageError]]] = {}

    def __init__(self, config: Upstream, login: Login) -> None:
        self._config, self._login = config, login
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=32))
        self._session.headers.update(self.HEADERS)
        if config.project:
            self._session.headers["x-project-id"] = config.project
        self._token, self._renew_at = login.token, 0.0
        self._renewing = threading.Lock()

    def call(
        self, method: str, url: str, body: Json | None = None, query: Json | None = None
    ) -> Json:
        """Retries only what is safe. A write that may have been acted on is `CommitUnknown`."""
        attempt = 1
        while True:
            try:
                return self._attempt(method, url, body, query)
            except _NotNow as failure:
                if attempt == ATTEMPTS or failure.seconds > MAX_PAUSE:
                    raise errors.CatalogUnavailable(failure.reason) from None
                time.sleep(failure.seconds or pause(attempt))
                attempt += 1
            except errors.StorageError as error:
                error.plane = errors.CatalogUnavailable.plane
                raise

    def encode(self, body: Json) -> bytes:
        try:
            return orjson.dumps(body)
        except orjson.JSONEncodeError as error:
            why = _("The request cannot be written as JSON: {error}")
            raise errors.BadRequest(why.format(error=error)) from None

    def _attempt(self, method: str, url: str, body: Json | None, query: Json | None) -> Json:
        def doubt(reason: str, seconds: float = 0) -> Exception:
            if method == "GET":
                return _NotNow(reason, seconds)
            why = _("{reason}, and may have made the change")
            return errors.CommitUnknown(why.format(reason=reason))

        token, route = self._bearer(), f"{method} {urlsplit(url).path}"
        try:
            data = None if body is None else self.encode(body)
            answer = self._send(method, url, token, data, "application/json", query)
        except requests.RequestException as error:
            if _never_sent(error):
                why = _("The catalog at {url} cannot be reached")
                raise _NotNow(why.format(url=self._config.url)) from None
            why = _("The catalog did not answer {route}: {cause}")
            reason = why.format(route=route, cause=type(error).__name__)
            if method == "GET" and isinstance(error, requests.Timeout):
                raise errors.CatalogUnavailable(reason) from None  # It has waited long enough.
            raise doubt(reason) from None

        status, document = answer.status_code, _document(answer)
        if 200 <= status < 300:
            if document is None and status != 204 and (answer.content or method == "GET"):
                why = _("The catalog's answer to {route} is not a JSON object")
                raise doubt(why.format(route=route))
            return document or {}
        said = (document or {}).get("error")
        kind = str(said.get("type") or "") if isinstance(said, dict) else ""
        why = _("The catalog answered {status} to {route}{answer}")
        reason = why.format(status=status, route=route, answer=self._words(answer, kind, said))
        wait = answer.headers.get("Retry-After", "")
        known = self.ERRORS.get((status, kind))
        if known and not (method == "GET" and issubclass(known, errors.CommitUnknown)):
            raise known(reason)
        if status in EXPIRED and self._login.credential:
            self._discard(token)
            raise _NotNow(reason)
        # The spec: a 503 may have been partly processed, unless it says when to try again.
        if status == 429 or (status == 503 and wait):
            raise _NotNow(reason, int(wait) if wait.isdecimal() else 0)
        if status == 408 or (status >= 500 and status != 501):
            raise doubt(reason)
        raise _refusal(status, reason, is_spec_error=said is not None)

    def _send(
        self, method: str, url: str, token: str, data: Any, kind: str, query: Json | None
    ) -> requests.Response:
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        return self._session.request(
            method,
            url,
            params=query,
            data=data,
            headers={} if data is None else {"Content-Type": kind},
            auth=sign,  # Even with no token, or requests would look in ~/.netrc.
            timeout=(min(CONNECT_SECONDS, self._config.seconds), self._config.seconds),
            allow_redirects=False,
        )

    def _bearer(self) -> str:
        with self._renewing:
            if self._login.credential and time.monotonic() >= self._renew_at:
                self._renew()
            return self._token

    def _discard(self, token: str) -> None:
        with self._renewing:
            if token == self._token:
                self._renew_at = 0

    def _renew(self) -> None:
        client, __, secret = self._login.credential.partition(":")
        url = self._config.token_url or f"{self._config.url.rstrip('/')}/v1/oauth/tokens"
        form = {
            "grant_type": "client_credentials",
            "client_id": client,
            "client_secret": secret,
            "scope": self._config.scope,
        }
        try:
            answer = self._send("POST", url, "", form, "application/x-www-form-urlencoded", {})
        except requests.RequestException as error:
            why = _("{url} gave no token: {cause}")
            raise _NotNow(why.format(url=url, cause=type(error).__name__)) from None
        grant = _document(answer) or {}
        token, seconds = grant.get("access_token"), str(grant.get("expires_in"))
        if not (answer.ok and token and isinstance(token, str) and token.isprintable()):
            why = _("{url} gave the client {client} no token: it answered {status}")
            reason = why.format(url=url, client=client, status=answer.status_code)
            raise (_NotNow if answer.status_code >= 500 else errors.CatalogUnavailable)(reason)
        lasts = int(seconds) if seconds.isdecimal() else 3600
        self._token, self._renew_at = token, time.monotonic() + 0.8 * lasts

    def _words(self, answer: requests.Response, kind: str, error: object) -> str:
        """The catalog's own words, less any secret that they quote. A proxy's page has none."""
        if isinstance(error, dict):
            message = ": ".join(filter(None, (kind, str(error.get("message") or ""))))
        else:
            is_text = answer.headers.get("Content-Type", "").startswith("text/plain")
            message = answer.text if is_text else ""
        message = message.replace("\0", "")
        pairs = (self._login.credential, self._config.storage_key)
        for secret in filter(None, (self._token, *(pair.partition(":")[2] for pair in pairs))):
            message = message.replace(secret, "…").replace(quote_plus(secret), "…")
        return f": {' '.join(message.split())[:500].rstrip('.')}" if message else ""


def pause(attempt: int) -> float:
    return random.uniform(0.5, 1) * min(FIRST_PAUSE * 2.0 ** (attempt - 1), MAX_PAUSE)


def _never_sent(error: requests.RequestException) -> bool:
    """A refused connection and an unknown host are kinds of `ConnectTimeoutError` too."""
    cause = error.args[0] if error.args else None
    reason = cause.reason if isinstance(cause, MaxRetryError) else None
    return isinstance(reason, ConnectTimeoutError | ProxyError)


def _document(answer: requests.Response) -> Json | None:
    try:
        document = orjson.loads(answer.content)
    except orjson.JSONDecodeError:
        return None
    return document if isinstance(document, dict) else None


def _refusal(status: int, reason: str, *, is_spec_error: bool) -> errors.StorageError:
    match status:
        case 400 | 413 | 422:
            return errors.BadRequest(reason)
        case 403:
            return errors.NotPermitted(reason)
        case 404 if is_spec_error:
            return errors.NotFound(reason)
        case 404:
            why = _("{reason}, and not as an Iceberg catalog does. Check its URL")
            return NoSuchRoute(why.format(reason=reason))
        case 405 | 406 | 501:
            return errors.Unsupported(reason)
        case 409:
            return errors.AlreadyExists(reason)
    return errors.CatalogUnavailable(reason)
