"""Plain-text email, through the SMTP server in the settings."""

import smtplib
import ssl
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.core.validators import validate_email

from governance.models import Notice
from governance.notices.channel import TIMEOUT_SECONDS, Undelivered, for_people, link_to

PORTS = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}


class Mail:
    """`mailto:ana@example.com`. One address, so that each is sent or retried by itself."""

    label: ClassVar[str] = "email"

    def __init__(self, url: str) -> None:
        self._to = url.partition(":")[2]
        _require_address(self._to, "Write one address after `mailto:`, with no slashes.")
        _require_address(settings.EMAIL_FROM, "Set CARBON_EMAIL_FROM to the sender's address.")
        self._server = _server(settings.SMTP_URL)

    def send(self, notice: Notice) -> None:
        message = EmailMessage(
            # A mail reader would decode `=?…?=` in a user's text into something else.
            subject=f"[Carbon] {for_people(notice.title)}".replace("=?", "= ?"),
            body="\n\n".join(filter(None, [for_people(notice.text), link_to(notice)])) + "\n",
            from_email=settings.EMAIL_FROM,
            to=[self._to],
            headers={"Message-ID": f"<{notice.id}@carbon>", "Auto-Submitted": "auto-generated"},
            connection=self._server,
        )
        try:
            message.send()
        except smtplib.SMTPRecipientsRefused as error:
            [(code, _)] = error.recipients.values()
            raise Undelivered(f"The mail server refused the address with {code}.") from None
        except smtplib.SMTPAuthenticationError:
            raise Undelivered("The mail server refused the login in CARBON_SMTP_URL.") from None
        except smtplib.SMTPResponseException as error:
            raise Undelivered(f"The mail server answered {error.smtp_code}.") from None
        except smtplib.SMTPNotSupportedError:
            raise Undelivered("The mail server lacks the TLS or login that is asked for.") from None
        except ssl.SSLError:
            raise Undelivered("The TLS handshake failed. Check the certificate.") from None
        except OSError:
            raise Undelivered("The mail server could not be reached.") from None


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
        port = parts.port or PORTS[parts.scheme]
    except (KeyError, ValueError):
        port = None
    if not (port and parts.scheme in PORTS and parts.hostname):
        raise Undelivered("Set CARBON_SMTP_URL to an smtp://, smtp+tls:// or smtp+ssl:// URL.")
    return EmailBackend(
        host=parts.hostname,
        port=port,
        username=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        use_tls=parts.scheme == "smtp+tls",
        use_ssl=parts.scheme == "smtp+ssl",
        timeout=TIMEOUT_SECONDS,
    )
