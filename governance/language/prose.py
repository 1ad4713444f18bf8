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
    words = str(name).replace("_", " ").replace("-", " ")
    book = phrasebook(get_language() or "en")
    return book.label(words) if book else words


@cache
def phrasebook(language: str) -> Phrasebook | None:
    compiled = gettext.translation("prose", LOCALE, [language], fallback=True)
    # gettext has no public way to list a catalogue. Django reads the same attribute.
    messages = getattr(compiled, "_catalog", {})
    return Phrasebook({text: said for text, said in messages.items() if text}) if messages else None
