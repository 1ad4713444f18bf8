"""Infers an application's table-name templates from the tables that it has made."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from governance.estate.attach.lookup import Entry, Found, Listing
from governance.estate.attach.mapping import IDS, Iceberg, is_template

MAX_TEMPLATES = 10
MAX_NAMESAKES = 20

_UUID = re.compile(r"(?=([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}))")


def infer(
    entries: list[Entry], tables: Iterable[Found], listing: Listing
) -> dict[str, list[Entry]]:
    """Templates that lead these datasets to these tables, the most useful first, with whom."""
    free = set(tables)
    votes = Counter(_templates(entries, free))
    reach = {
        template: [
            entry
            for entry in entries
            if free.intersection(listing.candidates(entry, Iceberg(names=[template])))
        ]
        for template, _ in sorted(votes.items(), key=lambda at: (-at[1], at[0]))[:MAX_TEMPLATES]
    }
    inferred: dict[str, list[Entry]] = {}
    while any(reach.values()):
        best = max(reach, key=lambda template: len(reach[template]))
        inferred[best] = reach.pop(best)
        led = set(inferred[best])
        reach = {key: [each for each in rest if each not in led] for key, rest in reach.items()}
    return inferred


def _templates(entries: list[Entry], tables: set[Found]) -> Iterator[str]:
    by_id = {entry.id.hex: entry for entry in entries}
    by_name = defaultdict(list)
    for entry in entries:
        by_name[entry.name].append(entry)
    for table in tables:
        ids = [re.sub("[-_]", "", each) for each in _UUID.findall(".".join(table.levels))]
        owners = [by_id[each] for each in ids if each in by_id]
        namesakes = sorted(
            by_name.get(table.ref.name, []),
            key=lambda entry: (
                not {entry.workspace_id.hex, entry.project_id.hex}.intersection(ids)
                and entry.workspace not in table.ref.namespace
            ),
        )
        spelt = [_spell(table, entry) for entry in owners or namesakes[:MAX_NAMESAKES]]
        # The dataset that explains most of the name is the table's.
        template = max(spelt, key=lambda each: each.count("{"), default="")
        if is_template(template):
            yield template


def _spell(table: Found, entry: Entry) -> str:
    """The table's name, with a placeholder for each of the dataset's words."""
    names = {word: name for name, word in reversed(entry.words.items()) if word}
    ids = {word for word, name in names.items() if name.startswith(IDS)}
    # A name counts only where it is not part of a longer word.
    patterns = (
        re.escape(word) if word in ids else rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        for word in sorted(names, key=len, reverse=True)
    )
    pattern = re.compile("|".join(patterns))
    return ".".join(pattern.sub(lambda at: f"{{{names[at[0]]}}}", each) for each in table.levels)
