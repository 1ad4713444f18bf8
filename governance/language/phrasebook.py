"""Finds the messages that an English text was made from, and says it in another language. Pure.

A message has numbered slots. Its translation says what each slot holds: `{0}` is somebody's own
name or text and is copied, `{0:number}` matches only digits, `{0:phrase}` is more of Carbon's
prose, and `{0:label}` is a state, a role or the like.

Only a label is translated when it is one word. Anywhere else, `rows` may be a dataset's name.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import Formatter
from typing import NamedTuple, Self

# With these bounds, the work grows only linearly with the text.
MAX_TEXT_LENGTH = 4000
MAX_CLAUSES = 8
DEEPEST = 3

# A message this short could be the start or the end of any sentence, so its values must be short.
FEW_WORDS = 2
MAX_NAME_LENGTH = 4

WORD = re.compile(r"[A-Za-z]+")
NUMBER = re.compile(r"-?\d[\d,.]*")
JOINT = re.compile(r"((?<=[.?])\s|[;:,] | and | or )")


class Reading(NamedTuple):
    """A translation, and how many characters of the English its messages account for."""

    text: str
    known: int = 0


def slots_of(text: str) -> list[tuple[str, str]]:
    """Each slot's number, and what it holds."""
    return [
        (slot, holds or "") for _, slot, holds, _ in Formatter().parse(text) if slot is not None
    ]


@dataclass(frozen=True)
class Entry:
    literals: tuple[str, ...]  # Around and between the slots.
    holds: tuple[str, ...]
    translation: str

    @classmethod
    def of(cls, english: str, translation: str) -> Self:
        literals = [""]
        for literal, slot, _, _ in Formatter().parse(english):
            literals[-1] += literal
            if slot is not None:
                literals.append("")
        holds = dict(slots_of(translation))
        return cls(
            tuple(literals),
            tuple(holds.get(slot, "") for slot, _ in slots_of(english)),
            re.sub(r"(\{\d+):\w+\}", r"\1}", translation),
        )

    @property
    def only_links(self) -> bool:
        """Such as `{0} of {1}`, which the name `Rate of climb` would match too."""
        return len(self.words) == 1 and self.literals[0] == self.literals[-1] == ""

    @cached_property
    def words(self) -> list[str]:
        """Those that no value can run into, so that every text made from it has them."""
        return re.findall(r"(?<![A-Za-z\0])[A-Za-z]+(?![A-Za-z\0])", "\0".join(self.literals))

    def values_in(self, text: str) -> list[str] | None:
        """One pass: each literal is taken where it first occurs, and never tried again."""
        first, *middle, last = self.literals
        start, end, values = len(first), len(text) - len(last), []
        if start > end or not (text.startswith(first) and text.endswith(last)):
            return None
        for literal in middle:
            if (found := text.find(literal, start, end)) < 0:
                return None
            values.append(text[start:found])
            start = found + len(literal)
        return [*values, text[start:end]]


class Phrasebook:
    def __init__(self, translations: Mapping[str, str]) -> None:
        self._fixed: dict[str, str] = {}
        self._by_word: dict[str, list[Entry]] = defaultdict(list)
        for english, translation in translations.items():
            entry = Entry.of(english, translation)
            if entry.holds:
                self._by_word[max(entry.words, key=len, default="")].append(entry)
            else:
                self._fixed[entry.literals[0]] = translation.format()
        self._joints = {f" {word} ": f" {self.label(word)} " for word in ("and", "or")}
        self._read = lru_cache(maxsize=8192)(self._best)

    def translate(self, text: str) -> str:
        """What matches no message stays as it is."""
        return self._read(text, DEEPEST).text if len(text) <= MAX_TEXT_LENGTH else text

    def label(self, text: str) -> str:
        return (self._look_up(text) or Reading(text)).text

    def _best(self, text: str, depth: int) -> Reading:
        """Of all the ways to cut the text into messages, the one that leaves least unknown."""
        if " " in text and (fixed := self._look_up(" ".join(text.split()))):
            return fixed
        parts = JOINT.split(text)
        clauses, joints = parts[::2], ["", *parts[1::2]]
        best = [Reading("")]  # Of the first so many clauses.
        for end in range(1, len(clauses) + 1):
            ways = [Reading(best[-1].text + joints[end - 1] + clauses[end - 1], best[-1].known)]
            whole = [0] if end == len(clauses) > MAX_CLAUSES else []
            for start in [*whole, *range(max(end - MAX_CLAUSES, 0), end)]:
                before, joint = best[start], self._joints.get(joints[start], joints[start])
                for said in self._readings("".join(parts[2 * start : 2 * end - 1]), depth):
                    ways.append(Reading(before.text + joint + said.text, before.known + said.known))
            best.append(max(ways, key=lambda way: way.known))
        return best[-1]

    def _readings(self, text: str, depth: int) -> Iterator[Reading]:
        """As one message, to which the code that used it may have added a full stop."""
        for stop in ("", ".") if text.endswith(".") else ("",):
            bare = text.removesuffix(stop)
            if " " in bare and (fixed := self._look_up(bare)):
                yield Reading(fixed.text + stop, fixed.known)
            for word in dict.fromkeys(["", *WORD.findall(bare)]):
                for entry in self._by_word.get(word, ()):
                    if filled := self._fill(entry, bare, depth):
                        yield Reading(filled.text + stop, filled.known)

    def _look_up(self, text: str) -> Reading | None:
        if said := self._fixed.get(text):
            return Reading(said, len(text))
        if said := self._fixed.get(text[:1].lower() + text[1:]):
            return Reading(said[0].upper() + said[1:], len(text))
        if " " in text and (said := self._fixed.get(text.capitalize())):
            return Reading(said[0].lower() + said[1:], len(text))
        return None

    def _fill(self, entry: Entry, text: str, depth: int) -> Reading | None:
        if (values := entry.values_in(text)) is None:
            return None
        slots = list(zip(values, entry.holds, strict=True))
        if any(holds == "number" and not NUMBER.fullmatch(value) for value, holds in slots):
            return None
        said = [self._value(value, holds, depth) for value, holds in slots]
        if len(entry.words) <= FEW_WORDS and any(map(_is_unknown_prose, said)):
            return None
        if entry.only_links and not any(each.known for each in said):
            return None
        known = sum(map(len, entry.literals)) + sum(each.known for each in said)
        return Reading(entry.translation.format(*(each.text for each in said)), known)

    def _value(self, value: str, holds: str, depth: int) -> Reading:
        if holds == "label" and (label := self._look_up(value)):
            return label
        nested = holds in ("label", "phrase") and depth > 0
        return self._read(value, depth - 1) if nested else Reading(value)


def _is_unknown_prose(value: Reading) -> bool:
    return not value.known and len(value.text.replace(" › ", ".").split()) > MAX_NAME_LENGTH
