"""The three ratchets, and what a scan finds."""

from dataclasses import dataclass, field
from enum import StrEnum


class Misuse(Exception):
    """The ratchets could not be judged. The message says what to change."""


class Ratchet(StrEnum):
    BIRTHS = "births"
    ROWS = "rows"
    PERIMETER = "perimeter"


MEANINGS = {
    Ratchet.BIRTHS: "Creates a dataset without the gate.",
    Ratchet.ROWS: "Touches a dataset's rows without the door.",
    Ratchet.PERIMETER: "Names a storage credential outside the perimeter.",
}
REMEDIES = {
    Ratchet.BIRTHS: "Create it with POST /api/v1/objects.",
    Ratchet.ROWS: "Read and write rows through /api/v1/objects/ID/rows.",
    Ratchet.PERIMETER: "Ask Carbon for a temporary credential.",
}


@dataclass(frozen=True)
class Match:
    """An offence in a text, by offset. `since` is where its statement or expression starts."""

    ratchet: Ratchet
    at: int
    since: int = field(compare=False)


@dataclass(frozen=True)
class SourceComment:
    at: int
    text: str


@dataclass(frozen=True, order=True)
class Offence:
    path: str
    line: int
    column: int
    ratchet: Ratchet
    # Of its line, which is never shown: a line that names a key may hold one.
    fingerprint: str
    # The written reason for an exception, or empty where the place counts.
    excuse: str = ""
