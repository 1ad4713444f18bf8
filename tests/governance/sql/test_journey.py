import re

import pytest
from playwright.sync_api import expect

ENDLESS = "SELECT sum(a.range * b.range) FROM range(100000000) a, range(100000000) b"
SAVE = """CREATE TABLE fares WITH (storage_backend = 'postgres') AS
SELECT range AS id, '=N' || range AS tail, (range * 9.5)::DECIMAL(9, 2) AS fare FROM range(6)"""

pytestmark = pytest.mark.exhaustive


def test_an_owner_saves_browses_exports_compares_and_cancels(empty_stack, visit):
    owner = visit(empty_stack, "owner")
    owner.follow("Create a tenant").fill(Slug="north", Name="North Air").press("Create tenant")
    owner.open("/grants/new/?principal=owner")
    for privilege in ("CREATE", "TABLE_READ_DATA"):
        owner.page.locator(f"[name=privileges][value={privilege}]").check()
    owner.page.locator("[name=on]").select_option(index=1)
    owner.page.locator("main form button.primary").click()
    expect(owner.page.locator(".notice.good")).to_be_visible()
    page, editor = owner.open("/sql/").page, owner.page.locator("#id_sql")

    editor.fill(SAVE)
    editor.press("Control+Enter")
    owner.sees("Created fares", within="#answer")
    editor.fill("FROM ")
    page.locator("#tables").get_by_role("button", name="fares").click()
    expect(editor).to_have_value('FROM "fares"')
    owner.press("Run").sees("6 rows", "fares from postgres", "47.50", within="#answer")
    with page.expect_download() as download:
        owner.press("Export")
    assert download.value.path().read_text().splitlines()[1] == '0,"\'=N0",0.00'

    editor.fill(ENDLESS)
    owner.press("Run").press("Cancel").sees("The query was cancelled", within="#answer")

    page.locator("#history").get_by_role("button", name='FROM "fares"').first.click()
    owner.fill(Engine="postgres").press("Compare with the control")
    owner.sees("postgres against duckdb", "equal", within="#answer")
    owner.follow("Move fares to postgres").sees("Shown equivalent")
    # The cancelled query's own answer, and a cancel that came before it had started.
    owner.faults[:] = [
        f for f in owner.faults if not re.search(r"(409|404) .*/sql/(history/)?$", f)
    ]
