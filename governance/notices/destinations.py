"""Sends a notice by email, chat or signed webhook to a destination, `CARBON_NOTIFY_NAME`.

Only a destination's name leaves the settings.
"""

import hmac
import re
import smtplib
import ssl
import time
from base64 import b64decode, b64encode
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

import orjson
import requests
from django.conf import settings
from django.core import checks
from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.core.validators import validate_email
from django.utils import translation

from governance.i18n import translated
from governance.models import Notice
from storage.messages import _

TIMEOUT_SECONDS = 10


class Undelivered(Exception):
    """Its message is stored and shown, so it never quotes an address or a library's error."""


class Channel(Protocol):
    label: str

    def __init__(self, url: str) -> None:
        """Raises `Undelivered` if the settings could never work. Contacts nobody."""

    def send(self, notice: Notice) -> None:
        """Returns once the other side has taken it, or raises `Undelivered`."""


def in_console_language(text: str) -> str:
    """Translates text for email and chat. A webhook is read by a program, and stays English."""
    with translation.override(settings.CONSOLE_LANGUAGE or "en"):
        return translated(text)


def link_to(notice: Notice) -> str | None:
    return f"{settings.URL}{notice.path}" if settings.URL else None


SMTP_PORTS = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}


class Mail:
    """`mailto:ana@example.com`. One address, so that each is sent or retried by itself."""

    label = "email"

    def __init__(self, url: str) -> None:
        self._to = url.partition(":")[2]
        _require_address(self._to, _("Write one address after `mailto:`, with no slashes."))
        _require_address(settings.EMAIL_FROM, _("Set CARBON_EMAIL_FROM to the sender's address."))
        self._server = _server(settings.SMTP_URL)

    def send(self, notice: Notice) -> None:
        title, text = in_console_language(notice.title), in_console_language(notice.text)
        message = EmailMessage(
            # A mail reader would decode `=?…?=` in a user's text into something else.
            subject=f"[Carbon] {title}".replace("=?", "= ?"),
            body="\n\n".join(filter(None, [text, link_to(notice)])) + "\n",
            from_email=settings.EMAIL_FROM,
            to=[self._to],
            headers={"Message-ID": f"<{notice.id}@carbon>", "Auto-Submitted": "auto-generated"},
            connection=self._server,
        )
        try:
            message.send()
        except smtplib.SMTPRecipientsRefused as error:
            [(code, __)] = error.recipients.values()
            why = _("The mail server refused the address with {code}.")
            raise Undelivered(why.format(code=code)) from None
        except smtplib.SMTPAuthenticationError:
            raise Undelivered(_("The mail server refused the login in CARBON_SMTP_URL.")) from None
        except smtplib.SMTPResponseException as error:
            why = _("The mail server answered {smtp_code}.")
            raise Undelivered(why.format(smtp_code=error.smtp_code)) from None
        except smtplib.SMTPNotSupportedError:
            why = _("The mail server lacks the TLS or login that is asked for.")
            raise Undelivered(why) from None
        except ssl.SSLError:
            raise Undelivered(_("The TLS handshake failed. Check the certificate.")) from None
        except OSError:
            raise Undelivered(_("The mail server could not be reached.")) from None


def _require_address(address: str, advice: str) -> None:
    try:
        validate_email(address)
    except ValidationError:
        raise Undelivered(advice) from None
    if address.startswith("/"):
        raise Undelivered(advice)


def _server(url: str) -> EmailBackend:
    try:
        parts = urlsplit(url)
        port = parts.port or SMTP_PORTS[parts.scheme]
    except (KeyError, ValueError):
        port = None
    if not (port and parts.scheme in SMTP_PORTS and parts.hostname):
        raise Undelivered(_("Set CARBON_SMTP_URL to an smtp://, smtp+tls:// or smtp+ssl:// URL."))
    return EmailBackend(
        host=parts.hostname,
        port=port,
        username=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        use_tls=parts.scheme == "smtp+tls",
        use_ssl=parts.scheme == "smtp+ssl",
        timeout=TIMEOUT_SECONDS,
    )


# Each service has its own markup and its own escapes, and some have none. Look-alikes are inert in
# all of them: no mention, no link, no emphasis.
_LOOK_ALIKES = str.maketrans("@<>[]*`~|&\\", "＠‹›［］∗ˋ∼∣＆＼")
_OUTER_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")


class Chat:
    """Slack, Teams, Discord, Mattermost, Telegram and the other services that Apprise knows."""

    label = "chat"

    def __init__(self, url: str) -> None:
        import apprise  # Slow to import, and only a worker sends.

        self._service = apprise.Apprise()
        if not self._service.add(url) or len(self._service) != 1:
            raise Undelivered(_("It is not a mailto: address, a webhook or one URL of Apprise's."))

    def send(self, notice: Notice) -> None:
        title, text = in_console_language(notice.title), in_console_language(notice.text)
        footer = link_to(notice), in_console_language(_("Notice {id}").format(id=notice.id))
        with self._service.notify(
            title=inert(f"Carbon: {title}"),
            body="\n".join(filter(None, [inert(text), *footer])),
            body_format="text",
            timeout=TIMEOUT_SECONDS,
        ) as result:
            if result:
                return
            # Apprise's messages may quote the URL, so only the status is taken from them.
            status = re.search(r"error=(\d{3})\b", " ".join(each.message for each in result.logs()))
        if status:
            raise Undelivered(_("The service answered {status}.").format(status=status[1]))
        raise Undelivered(_("The service did not take it."))


def inert(text: str) -> str:
    return _OUTER_UNDERSCORE.sub("＿", text.translate(_LOOK_ALIKES)).replace("://", "∶//")


SECRET_PREFIX = "whsec_"


class Webhook:
    """A Standard Webhooks POST to `https://host/path#whsec_…`. The fragment is never sent."""

    label = "webhook"

    def __init__(self, url: str) -> None:
        self._url, __, secrets = url.partition("#")
        self._keys = [key_of(secret) for secret in secrets.split(",")]
        try:
            has_host = bool(urlsplit(requests.Request("POST", self._url).prepare().url).hostname)
        except ValueError:
            has_host = False
        if not has_host:
            raise Undelivered(_("A webhook's URL needs a valid host and port."))

    def send(self, notice: Notice) -> None:
        data = notice.data | {"title": notice.title, "text": notice.text, "url": link_to(notice)}
        body = orjson.dumps({"type": notice.kind, "timestamp": notice.at, "data": data})
        message_id, now = f"msg_{notice.id.hex}", int(time.time())
        headers = {
            "content-type": "application/json",
            "user-agent": "Carbon",
            "webhook-id": message_id,
            "webhook-timestamp": str(now),
            "webhook-signature": " ".join(sign(key, message_id, now, body) for key in self._keys),
        }
        try:
            # Streamed, so that the answer's body is never read.
            with requests.post(
                self._url,
                body,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
        except requests.exceptions.SSLError:
            raise Undelivered(_("The TLS handshake failed. Check the certificate.")) from None
        except requests.Timeout:
            why = _("The receiver did not answer in {seconds} s.")
            raise Undelivered(why.format(seconds=TIMEOUT_SECONDS)) from None
        except requests.RequestException:
            raise Undelivered(_("The receiver could not be reached.")) from None
        if not 200 <= status < 300:
            raise Undelivered(_("The receiver answered {status}.").format(status=status))


def sign(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{b64encode(digest).decode()}"


def key_of(secret: str) -> bytes:
    try:
        key = b64decode(secret.removeprefix(SECRET_PREFIX), validate=True)
    except ValueError:
        key = b""
    if not (secret.startswith(SECRET_PREFIX) and 24 <= len(key) <= 64):
        why = _("A webhook's URL must end in #{prefix} and 24 to 64 random bytes in base64.")
        raise Undelivered(why.format(prefix=SECRET_PREFIX))
    return key


_BY_SCHEME: dict[str, type[Channel]] = {"mailto": Mail, "http": Webhook, "https": Webhook}


def channel_of(name: str) -> type[Channel]:
    return _BY_SCHEME.get(settings.NOTIFY[name].partition(":")[0].lower(), Chat)


def open_destination(name: str) -> Channel:
    if name not in settings.NOTIFY:
        raise Undelivered(_("The worker's settings have no destination of this name."))
    return channel_of(name)(settings.NOTIFY[name])


def check_destinations(**options: Any) -> list[checks.CheckMessage]:
    faults: list[checks.CheckMessage] = []
    for name in settings.NOTIFY:
        try:
            open_destination(name)
        except Undelivered as fault:
            message = f"CARBON_NOTIFY_{name.upper()} is not valid. {fault}"
            faults.append(checks.Error(message, id="notices.E001"))
    return faults
