"""The glossary, and the `explained` filter that makes its terms open their meanings."""

import re
from uuid import uuid4

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

register = template.Library()

# By the word as it stands in running text, which is itself translated.
TERMS = {
    _("exposed pair"): _(
        "A native, and a port that routes it to PostgreSQL today. "
        "That port's reads of it are refused."
    ),
    _("latent pair"): _(
        "A native, and a port that reads it from Iceberg but whose flags would turn to PostgreSQL "
        "in an outage. The read then fails."
    ),
    _("native"): _("A table whose rows live in Iceberg alone."),
    _("mirror"): _("A table that lives in PostgreSQL, with a copy in Iceberg that follows it."),
    _("seal"): _("The mark on a transaction that says it was written to Iceberg alone."),
    _("substrate"): _("Where the database declares that a dataset's bytes live."),
    _("port"): _("One consumer of rows in the application, such as an export or a dashboard."),
    _("authority"): _(
        "What routes a port's reads: the old flags, or the column that declares each dataset's "
        "substrate. Only the column is always right about a native."
    ),
    _("oracle"): _("The sync log, as the old route asks it whether an Iceberg copy is caught up."),
    _("read mode"): _(
        "A flag: off serves PostgreSQL, shadow also compares Iceberg afterwards, "
        "and iceberg serves a copy that is caught up."
    ),
    _("canary"): _("A change made to a growing share of datasets, judged on real reads each step."),
    _("mismatch"): _("A read of a mirror whose two sides turned out to hold different rows."),
    _("discrepancy"): _("A read of a dataset whose column disagrees with its seal or its table."),
    _("replay"): _("Reads of a port's datasets that the worker makes. Nobody sees their rows."),
    _("snapshot"): _("An Iceberg table's rows as one commit left them."),
    _("census"): _(
        "A reading of the database, the catalog and the bucket, each held against the others. "
        "It changes none of them."
    ),
    _("guard"): _("A condition that is tested on fresh evidence when a decision is applied."),
    _("registry"): _("The database's record of each tenant's warehouse and key prefix."),
    _("warehouse"): _("A group of tables in the catalog, under one key prefix of the bucket."),
    _("scan size"): _(
        "The data files of the current snapshot: what an engine reads. "
        "Metadata and older snapshots are stored, but not scanned."
    ),
    _("manifest"): _("A metadata file that lists some of a snapshot's data files."),
    _("orphan"): _("An object in the bucket that no table, view or volume claims."),
    _("location hint"): _("Where the store says that it put the bucket. It promises nothing."),
    _("jurisdiction"): _("Where the store guarantees that the bytes stay, if it does."),
    _("stranded row"): _("A native's row in PostgreSQL that Iceberg lacks or holds differently."),
    _("quarantine"): _(
        "Where a decision keeps the rows or objects that it removes, so that it can be undone."
    ),
    _("provenance"): _("What produced a dataset, and from which sources. Recorded only at birth."),
    _("plane"): _(
        "One of the three places that each hold part of the truth: the database, the catalog "
        "and the bucket."
    ),
    _("gate"): _("The one way in which a dataset is created. It declares the substrate."),
    _("door"): _("The one way in which rows are read and written. It chooses the side."),
    _("vend"): _("To hand out a temporary storage credential for one table or volume."),
    _("sign"): _("To sign one request to the store, for an engine that holds no credential."),
    _("lease"): _("Credentials that Carbon keeps renewing for a long job."),
    _("satellite"): _("The dataset's entry in its project's authoring tree."),
}
# Their plurals are ordinary words.
SINGULAR_TERMS = {
    _("the column"): _("The database's storage_backend, which declares each dataset's substrate.")
}


def terms_by_spelling() -> dict[str, object]:
    """Each meaning, by its term in the singular and in the plural."""
    plural = _spanish_plural if get_language() == "es" else "{}s".format
    return {
        spelling: meaning
        for term, meaning in TERMS.items()
        for spelling in (term.lower(), plural(term.lower()))
    } | {term.lower(): meaning for term, meaning in SINGULAR_TERMS.items()}


def _spanish_plural(term: str) -> str:
    """A noun and its adjectives agree, but not what follows "de": `modos de lectura`."""
    head, de, rest = term.partition(" de ")
    words = [word + ("s" if word[-1] in "aeiou" else "es") for word in head.split()]
    return " ".join(words).replace("ónes", "ones").replace("énes", "enes") + de + rest


@register.filter
def explained(text: object) -> SafeString:
    """The text, with the first use of each known term opening its meaning."""
    unused = terms_by_spelling()
    pattern = rf"(?i)(?<![\w-])({'|'.join(map(re.escape, unused))})(?![\w-])"
    pieces = []
    for piece in re.split(pattern, str(text)):
        if meaning := unused.get(piece.lower()):
            unused = {spelling: each for spelling, each in unused.items() if each is not meaning}
        pieces.append([_term(piece, meaning) if meaning else piece])
    return format_html_join("", "{}", pieces)


def _term(word: str, meaning: object) -> SafeString:
    return format_html(
        '<button type="button" class="term" popovertarget="{id}">{word}</button>'
        '<span popover id="{id}">{meaning}</span>',
        id=f"term-{uuid4().hex[:8]}",
        word=word,
        meaning=meaning,
    )
