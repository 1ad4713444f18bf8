"""The audit log in sentences, and what it says of access to one table."""

import ast
import random
from pathlib import Path

import pytest
from django.utils import translation

import governance
from governance.access.access_history import changing_access_to, datasets_called
from governance.access.audit_sentences import SENTENCES, tell
from governance.access.grants import grant, revoke, who_can
from governance.access.principals import change_principal, create_principal
from governance.datasets.placement import rename_object
from governance.datasets.tenants import create_schema
from governance.decisions import proposals
from governance.decisions.kind import parse
from governance.i18n import translated
from governance.models import AccessEvent, AuditRecord, Grant, Privilege
from tests.admin.factories import client_of, says, url

READ = Privilege.TABLE_READ_DATA


def told(estate, **query):
    """The log's sentences, oldest first."""
    listed = client_of(estate.viewer).get(url("audit"), query).context["cl"].result_list
    return [record.sentence for record in reversed(listed)]


def principals(estate, kind, *names):
    return [create_principal(name, kind, actor=estate.owner) for name in names]


@pytest.fixture
def table(estate):
    """Access to it has been changed in every way, and so has access to other things."""
    owner, table = estate.owner, estate.create("orders")
    (ana, bob), (sales, other) = (
        principals(estate, "person", "ana", "bob"),
        principals(estate, "group", "sales", "other"),
    )
    grant(sales, [READ], table.schema, actor=owner)
    grant(other, [READ], estate.west.catalogs.get().schemas.get(), actor=owner)
    grant(other, [READ], estate.create("flights"), actor=owner)
    change_principal(ana, groups=[sales], actor=estate.second_owner)
    change_principal(ana, groups=[sales, other], actor=owner)
    change_principal(ana, is_active=False, actor=owner)
    change_principal(ana, groups=[other], actor=owner)
    revoke(sales.grants.get(), actor=owner)
    change_principal(bob, groups=[sales], actor=owner)
    grant(bob, [Privilege.MANAGE], table.schema.catalog, actor=owner)
    grant(bob, [READ], table, actor=owner)
    return table


HISTORY = [
    *(f"owner granted east-app {each} on the tenant east." for each in Privilege),
    "owner granted sales TABLE_READ_DATA on the schema east › main › default.",
    "second-owner added ana to the group sales.",
    "owner deactivated ana.",
    "owner removed ana from the group sales.",
    "owner took TABLE_READ_DATA on the schema east › main › default away from sales.",
    "owner granted bob MANAGE on the catalog east › main.",
    "owner granted bob TABLE_READ_DATA on the dataset east › main › default › orders.",
]


def test_the_access_tab_leads_to_who_changed_access_and_a_search_finds_the_same(estate, table):
    tab = client_of(estate.viewer).get(url("dataset-section", table, "access")).text
    assert f'href="/audit/?access={table.id}"' in tab
    assert told(estate, access=table.id) == HISTORY
    for name in ("ORDERS", "default.orders", "east › main › default › orders"):
        assert [each for each in told(estate, q=name) if "created" not in each] == HISTORY
    assert told(estate, access="west.main.default.orders") == []


def test_it_is_told_in_spanish_and_exported_in_english(estate, table):
    client = client_of(estate.viewer, headers={"Accept-Language": "es"})
    page = says(client.get(url("audit"), {"access": table.id}))
    assert "owner concedió a sales TABLE_READ_DATA sobre el esquema east › main › default." in page
    assert "second-owner añadió a ana al grupo sales." in page
    file = client.get(url("audit"), {"access": table.id, "export": "csv"}).getvalue().decode()
    assert all(sentence in file for sentence in HISTORY)


def test_records_of_earlier_releases_are_told_with_full_names_or_as_far_as_they_go(estate):
    schema, held = estate.create().schema, {"principal": "ana", "privilege": "CREATE"}
    gone = "00000000-0000-0000-0000-000000000000"
    stored = [("granted", schema.id, held), ("revoked", gone, held), ("granted", schema.id, {})]
    about = {"actor": estate.owner, "subject_type": "schema", "subject": "default"}
    records = [AuditRecord(action=a, subject_id=str(i), detail=d, **about) for a, i, d in stored]
    assert [record.sentence for record in tell(records)] == [
        "owner granted ana CREATE on the schema east › main › default.",
        "owner took CREATE on the schema default away from ana.",
        "owner recorded “granted” about east › main › default.",
    ]


def test_every_change_to_who_can_read_a_table_is_in_its_history(estate):
    chance, owner, table = random.Random(14), estate.owner, estate.create("orders")
    schemas = [table.schema, create_schema(table.schema.catalog, "lab", actor=owner)]
    places = [table, *schemas, table.schema.catalog, estate.east, estate.west]
    people, groups = principals(estate, "person", "a", "b"), principals(estate, "group", "g", "h")
    everybody = people + groups

    def act():
        held = list(Grant.objects.filter(principal__in=everybody).order_by("created_at"))
        match chance.randrange(5):
            case 0 if held:
                revoke(chance.choice(held), actor=owner)
            case 1:
                among = chance.sample(groups, chance.randrange(3))
                change_principal(chance.choice(people), groups=among, actor=owner)
            case 2:
                change_principal(
                    chance.choice(everybody), is_active=chance.random() < 0.7, actor=owner
                )
            case 3:
                schemas.reverse()
                rename_object(table.id, schemas[0], "orders", actor=estate.app)
                table.refresh_from_db()
            case _:
                grant(chance.choice(everybody), [READ], chance.choice(places), actor=owner)

    def readers():
        return {holder.principal for holder in who_can(READ, table)}

    changing, before = set(), readers()
    for _ in range(50):
        act()
        if before != (before := readers()):
            changing.add(AuditRecord.objects.latest("at"))
    assert len(changing) > 10
    assert changing <= set(
        AuditRecord.objects.filter(changing_access_to(datasets_called("orders")))
    )


def test_every_action_that_the_code_names_has_a_sentence():
    recorded = {
        call.args[0].value
        for file in Path(governance.__file__).parent.rglob("*.py")
        if "audit.record" in (source := file.read_text())
        for call in ast.walk(ast.parse(source))
        if isinstance(call, ast.Call)
        and ast.unparse(call.func).startswith("audit.record")
        and isinstance(call.args[0], ast.Constant)
    }
    assert len(recorded) > 40
    assert not recorded - {key.split()[-1] for key in SENTENCES}


def test_a_principals_events_are_not_those_of_a_longer_name(estate):
    for name in ("ana", "diana", "Ana"):
        AccessEvent.objects.create(principal=name, action="vend", privilege=READ, outcome="refused")
    page = client_of(estate.viewer).get(url("access-events"), {"principal": "ana"})
    assert [each.principal for each in page.context["cl"].result_list] == ["ana"]


def test_a_transaction_is_headed_by_its_dataset(estate):
    estate.append(table := estate.create("orders"), [{"id": 1}])
    page = client_of(estate.viewer).get(url("transaction", table.transactions.first()))
    assert "<h1>Write to orders at 20" in page.text


def test_a_decision_is_found_by_its_title_as_the_reader_sees_it(estate):
    kind = parse("set-role", {"person": "viewer", "role": "operator"})
    decision = proposals.propose(kind, "Why", actor=estate.operator)
    client = client_of(estate.viewer, headers={"Accept-Language": "es"})
    with translation.override("es"):
        title = translated(decision.title)
    assert title != decision.title
    for text in (title.upper(), decision.title):
        assert client.get(url("decisions"), {"q": text}).context["cl"].result_list == [decision]
        assert url("decision", decision) in client.get(url("search"), {"q": text}).text
