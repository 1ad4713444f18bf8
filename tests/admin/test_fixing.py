"""Proposals from ticked findings."""

from urllib.parse import urlencode
from uuid import uuid4

import pytest

from governance.models import Decision, Finding
from storage.catalog import open_catalog_as_admin
from storage.objects import open_store
from tests.admin.factories import MARKUP, client_of, says, url
from tests.support.demo import take_census

REASON = {"reason": "Tidying up"}


def ticking(findings, route="fix"):
    return f"{url(route)}?{urlencode({'finding': [each.id for each in findings]}, doseq=True)}"


def findings(kind):
    return list(Finding.objects.filter(kind=kind).order_by("key"))


@pytest.fixture
def orphans(furnished):
    store = open_store()
    for name in ("one", "two", "three"):
        store.put(store.location(name), b"loose")
    take_census()
    return findings("orphan-object")


@pytest.mark.slow
def test_ticked_findings_become_the_fewest_proposals_and_only_once(estate, orphans):
    client, by_hand = client_of(estate.operator), findings("static-key")
    # The stranded rows have an open decision already.
    address = ticking(
        [*orphans[:2], *findings("prefix-drift"), *findings("stranded-rows"), *by_hand]
    )
    page = client.get(address)
    assert "File 2 proposals" in says(page)
    assert "Already proposed" in page.text
    assert MARKUP not in page.text
    assert [finding for finding, _check in page.context["by_hand"]] == by_hand != []
    assert "The plan" in client.get(ticking(orphans[:2], "fix-preview")).text

    assert client.post(address, REASON).url == url("decisions")
    assert "None of these is left to propose" in client.post(address, REASON).text
    filed = {each.kind: each for each in Decision.objects.filter(**REASON)}
    assert (sorted(filed), Decision.objects.filter(**REASON).count()) == (
        ["purge", "repair-registry"],
        2,
    )
    assert set(filed["purge"].params["findings"]) == {str(each.id) for each in orphans[:2]}


def test_nothing_is_filed_for_a_viewer_or_for_findings_that_have_closed(estate, orphans):
    address = ticking(orphans)
    assert "Only an operator" in client_of(estate.viewer).post(address, REASON).text
    Finding.objects.update(state="closed")
    assert "have closed since" in client_of(estate.operator).post(address, REASON).text
    assert not Decision.objects.filter(**REASON).exists()


def test_if_one_proposal_is_refused_none_is_filed(estate):
    catalog = open_catalog_as_admin()
    warehouses = [catalog.create_warehouse(name, f"{name}/") for name in ("first", "second")]
    take_census()
    catalog.delete_warehouse(warehouses[1].id)
    page = client_of(estate.operator).post(ticking(findings("unregistered-warehouse")), REASON)
    assert "second" in page.context["form"].non_field_errors()[0]
    assert not Decision.objects.exists()


def test_a_bad_selection_is_refused(estate):
    for ticked in (["no-id"], [uuid4() for _ in range(51)]):
        assert client_of(estate.operator).get(url("fix"), {"finding": ticked}).status_code == 400
