from django.test import Client
from django.urls import reverse

from governance.decisions import progress
from governance.models import Decision
from storage.catalog import TableRef, open_catalog_as_admin
from storage.tables.table import table_definition
from tests.support.estate import SHAPE


def test_a_remedy_is_proposed_from_its_form_and_shows_its_progress(estate):
    catalog, browser = open_catalog_as_admin(), Client()
    ref = TableRef(catalog.create_warehouse("old", "test/old/").id, ("legacy",), "orders")
    table = catalog.create_table(ref, table_definition(SHAPE, {}))
    browser.force_login(estate.operator)
    forms = {
        "declare-policy": {},
        "drop-table": {"warehouse": "old"},
        "retire-warehouse": {"warehouse": "old"},
        "relocate-tenant": {"workspace": "east"},
        "adopt-table": {"workspace": "east", "tables": table.location},
    }
    for kind, params in forms.items():
        address = reverse("console:propose", args=[kind])
        assert browser.get(address).status_code == 200
        filled = {f"params.{name}": value for name, value in params.items()}
        assert browser.post(address, filled | {"reason": "Fix."}).status_code == 302, kind

    decision = Decision.objects.get(kind="adopt-table")
    browser.force_login(estate.owner)
    browser.post(reverse("console:approve", args=[decision.id]))
    progress.report(decision, 40, 112)
    live = browser.get(reverse("console:decision-live", args=[decision.id]))
    assert "40 of 112 done." in live.text
