"""A real Chromium on a real stack, driven as a person would drive it."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 180_000  # For the worker to move a tenant, on a busy machine.
# What htmx logs when it drops a request for a newer one.
SUPERSEDED = {"htmx:afterRequest", "htmx:sendAbort"}

expect.set_options(timeout=PATIENCE_MS)


class Visitor:
    """One person's window. `faults` gathers script errors, and requests that leave loopback."""

    def __init__(self, browser, url, **options):
        self.context = browser.new_context(base_url=url, **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._heard)
        self.context.route(lambda url: urlsplit(url).hostname != "127.0.0.1", self._leaving)

    def log_in(self, name, password):
        self.open("/").fill(Name=name, Password=password).press("Log in")
        expect(self.page.get_by_role("heading", name="Overview")).to_be_visible()
        return self

    def open(self, path):
        self.page.goto(path)
        return self.settle()

    def settle(self):
        """Waits for every lazy fragment."""
        self.page.wait_for_load_state()
        expect(self.page.locator("[data-loading]")).to_have_count(0)
        return self

    def follow(self, link):
        self.page.get_by_role("link", name=link, exact=True).first.click()
        return self.settle()

    def press(self, button):
        self.button(button).click()
        return self.settle()

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def fill(self, **values):
        """By the start of each field's label."""
        beside_the_sidebar = self.page.locator(":not([data-search])")
        for label, value in values.items():
            field = self.page.get_by_label(label).and_(beside_the_sidebar).first
            if field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(label=value)
            else:
                field.fill(value)
        return self

    def sees(self, *texts, within="main"):
        for text in texts:
            expect(self.page.locator(within)).to_contain_text(text)
        return self

    def counts(self, figures):
        """The large figures at the head of a page, by their names."""
        for name, count in figures.items():
            figure = self.page.locator(".figures > div", has_text=name).locator("dd")
            expect(figure).to_have_text(str(count))
        return self

    def propose(self, reason):
        """Files the proposal on this page. Returns the decision's address."""
        return self.fill(Reason=reason).press("File the proposal").sees("Proposed.").page.url

    def approve(self, decision):
        return self.open(decision).press("Approve and apply").sees("applied", within="#state")

    def cannot_approve(self, decision, because):
        self.open(decision).sees(because, within="#verdict")
        expect(self.button("Approve and apply")).to_be_disabled()
        return self

    def _heard(self, message):
        if message.type == "error" and message.text not in SUPERSEDED:
            self.faults.append(f"{message.text} at {message.location['url']}")

    def _leaving(self, route):
        self.faults.append(f"A request for {route.request.url}")
        route.abort()


@contextmanager
def launched():
    """While Playwright's event loop runs, Django's ORM refuses to in the same thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def visit(chromium):
    """`visit(stack, "owner")` is a logged-in window. The test fails if any window had a fault."""
    visitors = []

    def visit(stack, name, **options):
        visitors.append(Visitor(chromium, stack.url, **options))
        return visitors[-1].log_in(name, stack.local["logins"][name]["password"])

    yield visit
    for visitor in visitors:
        visitor.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []
