"""The catalogue that ships, against made-up values and against what a real estate says."""

import re
from random import Random

import pytest
from django.utils import translation

from governance.admin.remedies import gathered
from governance.census.checks import CHECKS
from governance.census.milestones.progress import PROGRAMMES
from governance.census.planes import Planes
from governance.decisions.kind import KINDS, kind_of
from governance.language.catalogues import read
from governance.language.phrasebook import Entry
from governance.language.prose import LOCALE, label, phrasebook, translated
from governance.models import Decision, Finding
from governance.refusals import Refusal
from governance.rollout.phases import STAGES

NAMES = ["año_2024", "a › b › c", "s3://lake/t/0.parquet", "'Ventas Q1'", "<i>{0}%s", "rows", "x-1"]
ENGLISH = re.compile(
    r"(?i)(?<![\w/-])(the|is|are|of|and|to|it|with|from|will|objects?|tables?|rows?)(?![\w-])"
)


def value_for(holds, random):
    if holds == "number":
        return f"{random.randrange(10**5):,}"
    return "state" if holds == "label" else random.choice(NAMES)


@pytest.mark.parametrize("seed", range(3))
def test_every_message_finds_its_own_translation_and_keeps_its_values(seed):
    random, book, wrong = Random(seed), phrasebook("es"), []
    messages = [
        each for each in read(LOCALE / "es/LC_MESSAGES/prose.po") if each.id and each.string
    ]
    assert len(messages) > 1000
    for message in messages:
        entry = Entry.of(message.id, message.string)
        values = [f"{value_for(holds, random)}{at}" for at, holds in enumerate(entry.holds)]
        english = message.id.format(*values)
        said = book.translate(english) if " " in english else book.label(english)
        if said != (english if entry.only_links else entry.translation.format(*values)):
            wrong.append((english, said))
    assert wrong == []


def plans():
    proposals = [kind_of(decision) for decision in Decision.objects.all()]
    one_of_each = Finding.objects.order_by("kind", "subject").distinct("kind")
    proposals += [each.proposal for each in gathered(list(one_of_each)) if each.proposal]
    for proposal in proposals:
        try:
            yield proposal.title(), proposal.plan()
        except Refusal as refusal:
            yield refusal.detail, None


def prose_of_the_estate():
    yield from Finding.objects.values_list("summary", flat=True)
    guards = [guard for stage in STAGES.values() for guard in stage.guards(Planes())]
    previews = [stage.preview(Planes()) for stage in STAGES.values()]
    for title, plan in plans():
        yield title
        guards += plan.guards if plan else []
        previews += [plan.preview] if plan else []
    for guard in guards:
        yield from (guard.name, guard.detail)
    for preview in previews:
        yield from (preview.summary, preview.advice, *preview.harms)
        yield from (change.note for change in preview.changes)
    for check in CHECKS.values():
        yield from (check.meaning, check.remedy)
    for milestone in (each for programme in PROGRAMMES for each in programme.milestones):
        yield from (milestone.title, milestone.meaning, milestone.unknown_because)
    for kind in KINDS.values():
        schema = kind.model_json_schema()
        yield from (
            each.get("description", "") for each in (schema, *schema["properties"].values())
        )


@pytest.mark.slow
def test_no_english_is_left_in_what_the_demo_says(demo):
    own_words = {each.title for each in Decision.objects.filter(kind="open-question")}
    texts = {text for text in prose_of_the_estate() if " " in text} - own_words
    evidence = Finding.objects.values_list("evidence", flat=True)
    facts = {name for planes in evidence for plane in planes.values() for name in plane}
    with translation.override("es"):
        said = {text: translated(text) for text in texts}
        english_facts = {name for name in facts if label(name) == name.replace("_", " ")}
    assert len(said) > 150
    assert [new for old, new in said.items() if new == old or ENGLISH.search(new)] == []
    assert english_facts <= {"dataset", "uuid"}
