"""The catalogue that ships, against made-up values and against what a real estate says."""

import re
from random import Random
from string import Formatter

import pytest
from django.apps import apps
from django.utils import translation

from governance.admin.remedies import gathered
from governance.census.checks import CHECKS
from governance.census.milestones.progress import PROGRAMMES
from governance.census.planes import Planes
from governance.decisions.kind import KINDS, kind_of
from governance.i18n import label, translated, word
from governance.models import Decision, Finding
from governance.refusals import Refusal
from governance.rollout.phases import STAGES
from storage.messages import Message, pack, unpack
from tests.support.catalogue import spanish_messages

NAMES = ["año_2024", "a › b › c", "s3://lake/t/0.parquet", "'Ventas Q1'", "<i>{0}%s", "3 tables"]
ENGLISH = re.compile(
    r"(?i)(?<![\w/-])(the|is|are|of|and|to|it|with|from|will|objects?|tables?|rows?)(?![\w-])"
)


def filled(template, values):
    parts = Formatter().parse(template)
    return "".join(text + values.get(name, "") for text, name, *_ in parts)


@pytest.mark.parametrize("seed", range(3))
def test_every_stored_message_finds_its_own_translation_and_keeps_its_values(seed):
    random, wrong = Random(seed), []
    messages = [each for each in spanish_messages() if not each.pluralizable and "{" in each.id]
    assert len(messages) > 500
    for message in messages:
        names = [name for _, name, *_ in Formatter().parse(message.id) if name]
        values = {name: random.choice(NAMES) for name in names}
        stored = pack(Message(filled(message.id, values), message.id, values))
        with translation.override("es"):
            said = translated(unpack(stored))
        if said != filled(message.string, values):
            wrong.append((message.id, said))
    assert wrong == []


def test_no_state_takes_the_translation_of_one_of_storages_verbs():
    fields = [field for model in apps.get_models() for field in model._meta.fields]
    choices = {value for field in fields for value, _ in field.choices or ()}
    verbs = {
        each.id
        for each in spanish_messages()
        if {path for path, _ in each.locations} == {"storage/objects/store.py"}
    }
    assert "look for" in verbs
    assert not choices & verbs
    with translation.override("es"):
        assert word("open") == "abierto"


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
        yield kind.__doc__
        params = kind.model_json_schema()["properties"]
        yield from (each.get("description", "") for each in params.values())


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
