"""Messages in the database."""

from governance.models import AuditRecord, Census, EstateMessage
from storage.messages import SEPARATOR, Message, _

SAID = _("There is no port {port}.").format(port="3 tables")


def is_kept(text):
    return isinstance(text, Message) and (text, text.id, text.params) == (
        SAID,
        SAID.id,
        SAID.params,
    )


def test_a_message_is_kept_however_it_is_written_and_read(estate):
    asked = {"trigger": "request", "requester": estate.owner}
    created = Census.objects.create(error=SAID, unknowns=[{"reason": SAID}], **asked)
    [in_bulk] = Census.objects.bulk_create([Census(error=SAID, **asked)])
    updated, bulk_updated = Census.objects.create(**asked), Census.objects.create(**asked)
    Census.objects.filter(id=updated.id).update(error=SAID)
    bulk_updated.error = SAID
    Census.objects.bulk_update([bulk_updated], ["error"])
    for census in (created, in_bulk, updated, bulk_updated):
        assert is_kept(Census.objects.get(id=census.id).error)
    assert is_kept(Census.objects.values_list("error", flat=True).get(id=created.id))
    assert is_kept(Census.objects.get(id=created.id).unknowns[0]["reason"])


def test_a_search_sees_the_english_and_neither_id_nor_params(estate):
    AuditRecord.objects.create(actor=estate.owner, action="tried", subject=SAID)
    tried = AuditRecord.objects.filter(action="tried")
    for lookup in (
        {"subject": SAID},
        {"subject__icontains": "PORT 3"},
        {"subject__endswith": "s."},
    ):
        assert tried.filter(**lookup).exists()
    for word in ("{port}", "params", SEPARATOR):
        assert not tried.filter(subject__contains=word).exists()


def test_a_message_that_went_into_the_estate_is_found_by_its_english(estate):
    EstateMessage.keep(SAID)
    EstateMessage.keep(SAID)
    assert is_kept(EstateMessage.find("There is no port 3 tables."))
    assert type(EstateMessage.find("There is no port theirs.")) is str
