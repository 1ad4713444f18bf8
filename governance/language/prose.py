"""Carbon's stored English, in the language of the request."""

import gettext
from functools import cache
from pathlib import Path

from django.utils.translation import get_language

from governance.language.phrasebook import Phrasebook

LOCALE = Path(__file__).parent / "locale"


def translated(text: object) -> str:
    """For what Carbon wrote. A name, a reason or a comment must not be passed on its own."""
    book = phrasebook(get_language() or "en")
    return book.translate(str(text)) if book else str(text)


def label(name: object) -> str:
    """One of Carbon's own names for a state, an action or a figure, such as `caught_up`."""
    book = phrasebook(get_language() or "en")
    return book.label(_spaced(name)) if book else _spaced(name)


def word(value: object) -> str:
    """A label that is spelled as in the API, such as `rolled-back`, unless it is translated."""
    said = label(value)
    return str(value) if said == _spaced(value) else said


def _spaced(name: object) -> str:
    return str(name).replace("_", " ").replace("-", " ")


@cache
def phrasebook(language: str) -> Phrasebook | None:
    compiled = gettext.translation("prose", LOCALE, [language], fallback=True)
    # gettext has no public way to list a catalogue. Django reads the same attribute.
    messages = getattr(compiled, "_catalog", {})
    return Phrasebook({text: said for text, said in messages.items() if text}) if messages else None
