"""A page that is narrowed to a tenant shows its figures, and its buttons reach no other."""

import html
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from governance.models import Decision, Finding, Usage
from governance.templatetags.console import size
from storage.catalog import TableChange, open_catalog_as_admin
from tests.admin.factories import client_of, says, url
from tests.support.legacy import census

KIND = {"kind": "undeclared-retention", "tenant": "east"}


@pytest.fixture
def eastern(estate):
    """Each tenant has a table that declares no retention."""
    tables = [estate.create(), estate.create(workspace="west", actor=estate.west_app)]
    catalog = open_catalog_as_admin()
    for ref in (each.binding.ref for each in tables):
        names = [
            name for name in catalog.load_table(ref).metadata["properties"] if "expire" in name
        ]
        catalog.commit([TableChange(ref, [], [{"action": "remove-properties", "removals": names}])])
    census()
    return tables[0]


def link(page, text):
    return html.unescape(re.search(rf'href="([^"]+)">{text}<', says(page))[1])


@pytest.mark.slow
def test_fixing_and_accepting_all_of_a_kind_covers_only_that_tenant(estate, eastern):
    owner = client_of(estate.owner)
    listed = owner.get(url("findings"), KIND)

    owner.post(link(listed, "Fix all 1"), {"reason": "Why not."})
    assert [each["object"] for each in Decision.objects.get().preview["changes"]] == [
        str(eastern.id)
    ]

    accepting = link(listed, "Accept it for now")
    shown = owner.get(accepting).context["form"]["shown"].value()
    until = (timezone.now() + timedelta(9)).date()
    owner.post(accepting, {"reason": "Later.", "until": until, "shown": shown})
    states = Finding.objects.filter(kind=KIND["kind"]).values_list("workspace__slug", "state")
    assert set(states) == {("east", "accepted"), ("west", "open")}


@pytest.mark.slow
def test_a_tenants_storage_shows_only_its_own_figures(estate, eastern):
    viewer = client_of(estate.viewer)
    own, whole = Usage.objects.get(level="tenant", name="east"), Usage.objects.get(level="bucket")

    page = says(viewer.get(url("storage"), {"level": "table", "tenant": "east"}))
    assert f"<dd>{size(own.total_bytes)}</dd>".replace("\xa0", " ") in page
    assert size(whole.total_bytes).replace("\xa0", " ") not in page
    assert "Storage by tenant" not in page
    assert "Storage by tenant" in says(viewer.get(url("storage")))
