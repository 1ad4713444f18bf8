"""Django's `makemessages` with Carbon's options, and a check that the catalogues are whole."""

import re
import subprocess
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.core.management.commands import makemessages

# msgfmt compares neither {n:,} and {name!r} nor markup, which a template does not escape.
PLACEHOLDER = re.compile(r'%\(\w+\)\w|%[%sd]|\{[^{}]*\}?|</?[a-z][^>]*>?|"')


class Command(makemessages.Command):
    help = "Updates the catalogues of translations, from the root of a checkout. Needs GNU gettext."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--check", action="store_true", help="Change nothing; fail on a fault.")
        others = ["benchmarks", "clients", "docs", "requirements", "tests"]
        parser.set_defaults(all=True, add_location="file", no_wrap=True, ignore_patterns=others)

    def handle(self, *args: Any, check: bool, **options: Any) -> None:
        before = {file: file.read_bytes() for file in _catalogues()}
        if not before:
            raise CommandError("There is no governance/locale here. Run this in a checkout's root.")
        try:
            super().handle(*args, **options | {"no_obsolete": not check})
            faults = [f"{file}: {fault}" for file in _catalogues() for fault in _faults(file)]
        finally:
            for file in before if check else ():
                file.write_bytes(before[file])
        if faults and check:
            raise CommandError("\n".join([*faults, "Run `carbon makemessages`, and translate."]))
        self.stdout.write("\n".join(faults))


def _catalogues() -> list[Path]:
    return sorted(Path("governance/locale").glob("*/LC_MESSAGES/django.po"))


def _faults(file: Path) -> Iterator[str]:
    from babel.messages.pofile import read_po  # Only a developer has it.

    with file.open("rb") as text:
        catalogue = read_po(text)
    yield from (f"obsolete: {message.id!r}" for message in catalogue.obsolete.values())
    for message in catalogue:
        if not message.id:  # The header.
            continue
        english, said = _forms(message.id), _forms(message.string)
        pairs = zip(chain(english, repeat(english[-1])), said, strict=False)
        if message.fuzzy or not all(said):
            yield f"{'fuzzy' if message.fuzzy else 'missing'}: {message.id!r}"
        elif any(_placeholders(theirs) != _placeholders(ours) for ours, theirs in pairs):
            yield f"placeholders differ: {message.id!r}"
    msgfmt = ["msgfmt", "--check", "--output-file=-", str(file)]
    if (compiled := subprocess.run(msgfmt, capture_output=True)).returncode:
        yield compiled.stderr.decode()


def _forms(text: Any) -> list[str]:
    return [text] if isinstance(text, str) else list(text)


def _placeholders(text: str) -> set[str]:
    return set(PLACEHOLDER.findall(text))
