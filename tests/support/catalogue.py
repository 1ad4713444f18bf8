"""Reads the Spanish catalogue that ships."""

from babel.messages.pofile import read_po
from django.conf import settings


def spanish_messages():
    with (settings.LOCALE_PATHS[0] / "es/LC_MESSAGES/django.po").open("rb") as file:
        return [message for message in read_po(file) if message.id]
