"""axe-core on every page of the URL table, light and dark, with markup in every name."""

import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.conf import settings
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from playwright.sync_api import expect

from governance.access.grants import grant
from governance.models import Finding, Privilege
from tests.admin.factories import client_of, furnish, lists, url
from tests.support.browser import Visitor, launched
from tests.support.demo import take_census
from tests.support.node import installed

SERIOUS = """async (dark) => {
    document.documentElement.classList.toggle("dark", dark);
    for (const each of document.getAnimations()) each.cancel();
    const { violations } = await axe.run({ resultTypes: ["violations"] });
    return violations
        .filter(({ impact }) => ["serious", "critical"].includes(impact))
        .flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id}: ${node.html}`));
}"""
REFRESH = """(source, address) => {
    source.querySelector("table").dataset.old = "";
    return htmx.ajax("GET", address, { source });
}"""
PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module")
def axe():
    folder = installed(Path(__file__).with_name("axe"))
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


@pytest.fixture
def furnished(estate):
    furniture = furnish(estate)
    grant(estate.owner, Privilege, estate.east, actor=estate.owner)
    return furniture


@contextmanager
def window(principal, **options):
    """On a server in this process, so that it serves the furniture."""
    cookie = client_of(principal).cookies[settings.SESSION_COOKIE_NAME]
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server, launched() as browser:
        server.set_app(get_wsgi_application())
        threading.Thread(target=server.serve_forever).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}"
            visitor = Visitor(browser, address, **options)
            visitor.context.add_cookies(
                [{"name": cookie.key, "value": cookie.value, "url": address}]
            )
            yield visitor
        finally:
            server.shutdown()


def faults(visitor, axe):
    page, found = visitor.page, []
    page.evaluate(axe)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        found += [
            f"{page.url} {scheme} {each}" for each in page.evaluate(SERIOUS, scheme == "dark")
        ]
    if page.locator("img[src=x]").count():
        found.append(f"{page.url} took a name for markup")
    return found


def whole_pages(principal, addresses):
    """A fragment is checked inside the page that loads it, and a button's address has no page."""
    client = client_of(principal)
    return [address for address in addresses if "<html" in client.get(address).text]


def test_axe_sees_a_fault_that_is_put_there(estate, axe):
    with window(estate.owner) as owner:
        owner.open("/").page.evaluate("document.querySelector('main').append(new Image(9, 9))")
        owner.page.add_style_tag(content=".dark .console h1 { color: #223 }")
        found = [each.split()[1:3] for each in faults(owner, axe)]
    assert found == [["light", "image-alt:"], ["dark", "color-contrast:"], ["dark", "image-alt:"]]


@pytest.mark.exhaustive
def test_no_page_has_a_serious_fault(estate, furnished, axe):
    later = take_census()
    ticked = "&".join(f"finding={each.id}" for each in Finding.objects.all())
    addresses = [
        *(address for _name, address in furnished.addresses()),
        f"{url('search')}?q=t",
        f"{url('fix')}?{ticked}",
        url("census-changes", later),
        "/nowhere/",
    ]
    pages = whole_pages(estate.owner, addresses)
    assert len(pages) > 60
    with window(estate.owner) as owner:
        found = [fault for address in pages for fault in faults(owner.open(address), axe)]
    assert not found, "\n".join(found)


def test_nor_has_a_page_that_only_a_form_leads_to(estate, furnished, axe):
    with window(estate.owner) as owner:
        owner.open(url("new-tenant")).fill(Slug="No slug", Name="x").press("Create tenant")
        found = faults(owner.sees("starting with a letter"), axe)
        owner.open(url("new-token")).fill(Name="laptop").press("Issue token")
        found += faults(owner.sees("Copy it now"), axe)
        owner.open(url("sql")).page.locator("textarea[name=sql]").fill("SELECT 6 * 7 AS answer")
        found += faults(owner.press("Run").sees("42"), axe)
        owner.context.clear_cookies()
        found += faults(owner.open("/login/"), axe)
    assert not found, "\n".join(found)


@pytest.mark.exhaustive
def test_nor_has_a_plan_from_its_goals_until_it_runs(estate, furnished, axe):
    take_census()  # A second, so that there are lines to draw.
    with window(estate.operator) as operator:
        found = [
            fault
            for each in ("/", url("storage"), url("plan"))
            for fault in faults(operator.open(each), axe)
        ]
        operator.page.get_by_label("Keep Iceberg as it is").check()
        found += faults(operator.press("Propose the ticked goals").sees("The plan waits"), axe)
    with window(estate.owner) as owner:
        found += faults(owner.open("/").follow("Review the plan"), axe)
        found += faults(owner.press("Approve and apply").sees("The plan is running"), axe)
    assert not found, "\n".join(found)


def test_the_keyboard_goes_from_a_search_to_a_proposal(estate, furnished):
    with window(estate.operator) as operator:
        page, keys = operator.open("/").page, operator.page.keyboard
        keys.type("/findings\n")
        expect(page.get_by_label("Name or id")).to_be_focused()
        keys.press("ArrowDown")
        keys.press("Enter")
        page.wait_for_url("**/findings/")
        expect(operator.settle().button("Fix the selected")).to_be_disabled()
        page.get_by_label("Select all on this page").press("Space")
        operator.button("Fix the selected").press("Enter")
        expect(page.get_by_label("Reason")).to_be_visible()  # Typing does not wait for that.
        page.get_by_label("Reason").press_sequentially("a/b")
        expect(page.get_by_label("Reason")).to_have_value("a/b")
        keys.press("Tab")
        keys.press("Enter")
        operator.sees("Nothing changes until an owner approves")
        assert operator.faults == []


def test_a_decision_is_read_and_approved_on_a_phone(estate, furnished, axe):
    with window(estate.owner, viewport=PHONE) as owner:
        page = owner.open(url("decision", furnished.decision)).page
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert faults(owner, axe) == []
        owner.press("Approve and apply").sees("Approved.")
        expect(page.get_by_role("link", name="Decisions")).to_be_hidden()
        owner.press("Menu")
        expect(page.get_by_role("link", name="Decisions")).to_be_visible()


@pytest.mark.exhaustive
def test_every_list_fits_a_phone(estate, furnished, axe):
    addresses = [address for address, _changelist in lists(client_of(estate.owner))]
    with window(estate.owner, viewport=PHONE) as owner:
        for address in addresses:
            page = owner.open(address).page
            widths = page.locator("html, .scrolls:has(.results)").evaluate_all(
                "boxes => boxes.map((box) => box.scrollWidth)"
            )
            assert max(widths) <= PHONE["width"], address
            assert faults(owner, axe) == []


def test_a_refresh_of_the_ports_keeps_the_scroll_and_the_ticks(estate, furnished):
    port = url("port", furnished.port)
    with window(estate.owner, viewport={"width": 720, "height": 400}) as owner:
        for address, fragment in [(port, "#port"), (url("ports"), "#ports")]:
            page = owner.open(address).page
            for tick in page.locator("td.tick input").all():
                tick.check()
            box = page.locator(".scrolls").first
            box.evaluate("box => { box.scrollLeft = 30; scrollTo(0, 60) }")
            assert box.evaluate("box => box.scrollLeft") == 30, f"{address} is too narrow to scroll"
            page.locator(fragment).evaluate(REFRESH, address)
            expect(page.locator("[data-old]")).to_have_count(0)
            assert box.evaluate("box => [box.scrollLeft, scrollY]") == [30, 60]
        expect(owner.button("Remove it")).to_be_enabled()
        expect(page.locator("td.tick input")).to_be_checked()
