"""What every way of sending shares."""

from typing import ClassVar, Protocol

from django.conf import settings
from django.utils import translation

from governance.language.prose import translated
from governance.models import Notice

TIMEOUT_SECONDS = 10


class Undelivered(Exception):
    """Its message is stored and shown, so it never quotes an address or a library's error."""


class Channel(Protocol):
    label: ClassVar[str]

    def __init__(self, url: str) -> None:
        """Raises `Undelivered` if the settings could never work. Contacts nobody."""

    def send(self, notice: Notice) -> None:
        """Returns once the other side has taken it, or raises `Undelivered`."""


def for_people(text: str) -> str:
    """In the installation's language. A webhook is read by a program, and stays English."""
    with translation.override(settings.CONSOLE_LANGUAGE or "en"):
        return "\n".join(map(translated, text.split("\n")))


def link_to(notice: Notice) -> str | None:
    return f"{settings.URL}{notice.path}" if settings.URL else None
