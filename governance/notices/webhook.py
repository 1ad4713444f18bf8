"""A signed POST, by the Standard Webhooks scheme."""

import hmac
import time
from base64 import b64decode, b64encode
from typing import ClassVar
from urllib.parse import urlsplit

import orjson
import requests

from governance.models import Notice
from governance.notices.channel import TIMEOUT_SECONDS, Undelivered, link_to

PREFIX = "whsec_"


class Webhook:
    """`https://host/path#whsec_…`. A fragment is never sent, so it can hold the secrets."""

    label: ClassVar[str] = "webhook"

    def __init__(self, url: str) -> None:
        self._url, _, secrets = url.partition("#")
        self._keys = [key_of(secret) for secret in secrets.split(",")]
        try:
            has_host = bool(urlsplit(requests.Request("POST", self._url).prepare().url).hostname)
        except ValueError:
            has_host = False
        if not has_host:
            raise Undelivered("A webhook's URL needs a valid host and port.")

    def send(self, notice: Notice) -> None:
        body = orjson.dumps(
            {
                "type": notice.kind,
                "timestamp": notice.at,
                "data": notice.data
                | {"title": notice.title, "text": notice.text, "url": link_to(notice)},
            }
        )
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
            raise Undelivered("The TLS handshake failed. Check the certificate.") from None
        except requests.Timeout:
            raise Undelivered(f"The receiver did not answer in {TIMEOUT_SECONDS} s.") from None
        except requests.RequestException:
            raise Undelivered("The receiver could not be reached.") from None
        if not 200 <= status < 300:
            raise Undelivered(f"The receiver answered {status}.")


def sign(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{b64encode(digest).decode()}"


def key_of(secret: str) -> bytes:
    try:
        key = b64decode(secret.removeprefix(PREFIX), validate=True)
    except ValueError:
        key = b""
    if not (secret.startswith(PREFIX) and 24 <= len(key) <= 64):
        raise Undelivered(
            f"A webhook's URL must end in #{PREFIX} and 24 to 64 random bytes in base64."
        )
    return key
