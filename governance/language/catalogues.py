"""Brings the translations' catalogues up to date with the source, or checks that they are."""

import argparse
import re
import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from babel.messages import Catalog, Message
from babel.messages.pofile import read_po, write_po

from governance.language.marked import marked_in
from governance.language.phrasebook import slots_of
from governance.language.sentences import sentences_in

LOCALE = "governance/language/locale"
HOLDS = {"", "label", "number", "phrase"}
# The console marks its own text, and that of the others never reaches it.
NO_PROSE = re.compile(
    r"governance/(api|admin|iceberg_rest|templatetags|management|ratchet)/"
    r"|governance/estate/attach/(?!attaching|expected|fit|sampling|trials|verification)"
    r"|governance/language/(?!borrowed)|.*/migrations/"
    r"|storage/(catalog/metadata|credentials)/"
)


def marked(root: Path) -> Catalog:
    found = Catalog()
    for name in _files(root, "governance/**/*.py", "templates/**/*.html"):
        for message in marked_in(root / name):
            found.add(message.id, locations=[(name, 0)], context=message.context)
    return found


def prose(root: Path) -> Catalog:
    found = Catalog()
    for name in _files(root, "governance/**/*.py", "storage/**/*.py"):
        if not NO_PROSE.match(name):
            for sentence in sentences_in((root / name).read_text(encoding="utf-8")):
                slots = [f"{{{number}}} is {slot}" for number, slot in enumerate(sentence.slots)]
                notes = [] if sentence.text in found else slots
                found.add(sentence.text, locations=[(name, 0)], auto_comments=notes)
    return found


DOMAINS = {"django": marked, "prose": prose}


def update(root: Path) -> None:
    for file, source in _catalogues(root):
        old = read(file)
        new = Catalog(locale=file.parts[-3])
        for message in filter(_has_text, source):
            kept = old.get(message.id, message.context) or Message(message.id)
            new.add(
                message.id,
                kept.string,
                message.locations[:1],
                flags=kept.flags & {"fuzzy"},
                auto_comments=message.auto_comments,
                user_comments=kept.user_comments,
                context=message.context,
            )
        write(file, new)


def faults(root: Path) -> Iterator[str]:
    for file, source in _catalogues(root):
        catalogue, name = read(file), file.relative_to(root)
        for wanted in filter(_has_text, source):
            if fault := _fault(wanted, catalogue.get(wanted.id, wanted.context), file.stem):
                yield f"{name}: {fault}: {wanted.id!r}"
        for message in filter(_has_text, [*catalogue, *catalogue.obsolete.values()]):
            if source.get(message.id, message.context) is None:
                yield f"{name}: obsolete: {message.id!r}"


def read(file: Path) -> Catalog:
    return read_po(BytesIO(file.read_bytes() if file.exists() else b""), abort_invalid=True)


def write(file: Path, catalogue: Catalog) -> None:
    """With a header of its own, since Babel's has dates."""
    for message in catalogue:
        message.flags &= {"fuzzy"}  # Babel takes "50% of" for a format.
    body = BytesIO()
    write_po(body, catalogue, width=0, omit_header=True, include_lineno=False)
    header = (
        'msgid ""\nmsgstr ""\n'
        f'"Language: {catalogue.locale}\\n"\n'
        '"Content-Type: text/plain; charset=utf-8\\n"\n'
        f'"Plural-Forms: {catalogue.plural_forms}\\n"\n\n'
    )
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(header.encode() + body.getvalue().rstrip() + b"\n")


def _fault(wanted: Message, message: Message | None, domain: str) -> str:
    if message is None or message.id != wanted.id or not all(_forms(message.string)):
        return "missing"
    if message.fuzzy:
        return "fuzzy"
    slots = _prose_slots if domain == "prose" else _marked_slots
    english = _forms(message.id)
    for form, said in enumerate(_forms(message.string)):
        if slots(said) != slots(english[min(form, len(english) - 1)]):
            return "slots differ"
    return ""


def _prose_slots(text: str) -> set[str] | None:
    try:
        return {slot if holds in HOLDS else holds for slot, holds in slots_of(text)}
    except ValueError:  # A brace is not closed.
        return None


def _marked_slots(text: str) -> list[str]:
    """Markup counts too, since a template does not escape a translation."""
    return sorted(re.findall(r"%\(\w+\)\w|%[%sd]?|\{\w*\}|<[^>]*>?|\"", text))


def _forms(text: str | tuple[str, ...] | list[str] | None) -> list[str]:
    return list(text) if isinstance(text, tuple | list) else [text or ""]


def _has_text(message: Message) -> bool:
    return bool(message.id)  # A catalogue's header passes for a message.


def _files(root: Path, *patterns: str) -> list[str]:
    files = (file for pattern in patterns for file in root.glob(pattern))
    return sorted(file.relative_to(root).as_posix() for file in files)


def _catalogues(root: Path) -> Iterator[tuple[Path, Catalog]]:
    for domain, extract in DOMAINS.items():
        source = extract(root)
        for language in sorted((root / LOCALE).glob("*/")):
            yield language / "LC_MESSAGES" / f"{domain}.po", source


def main(arguments: list[str], root: Path) -> int:
    parser = argparse.ArgumentParser(f"python -m {__package__}.catalogues", description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail on a fault")
    checking = parser.parse_args(arguments).check
    if not checking:
        update(root)
    found = list(faults(root))
    sys.stdout.writelines(f"{fault}\n" for fault in found)
    if found and checking:
        sys.stdout.write(f"Run `{parser.prog}`, and translate what it lists.\n")
    return int(checking and bool(found))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], Path(__file__).parents[2]))
