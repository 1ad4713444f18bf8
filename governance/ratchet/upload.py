"""Sends the counts to Carbon, for its programmes."""

import json
import os
import re
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from governance.ratchet.places import Misuse

ROUTE = "/api/v1/ratchet-reports"
PATIENCE_SECONDS = 30


class _StayPut(HTTPRedirectHandler):
    """A redirect would take the token with it."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


def upload(url: str, report: dict[str, Any]) -> None:
    token = os.environ.get("CARBON_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise Misuse("--upload needs an operator's API token in CARBON_TOKEN.")
    if not re.fullmatch(r"https?://[^\s@?#]+", url):
        raise Misuse("--upload takes Carbon's address, such as https://carbon.example.com.")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        address = url.rstrip("/").removesuffix(ROUTE) + ROUTE
        request = Request(address, json.dumps(report).encode(), headers)
        with build_opener(_StayPut).open(request, timeout=PATIENCE_SECONDS) as answer:
            if answer.status != 201:
                raise Misuse(f"{urlsplit(url).netloc} is not Carbon: it answered {answer.status}.")
    except HTTPError as refusal:
        raise Misuse(f"The upload was refused with {refusal.code}: {_why(refusal)}") from None
    except (HTTPException, OSError, ValueError) as error:
        raise Misuse(f"Could not upload to {url}: {getattr(error, 'reason', error)}") from None


def _why(refusal: HTTPError) -> str:
    with refusal:
        try:
            return str(json.loads(refusal.read(10_000))["detail"])
        except (KeyError, OSError, TypeError, ValueError):
            return refusal.reason
