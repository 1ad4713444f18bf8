"""From a file to a table, its lineage, its drop and its return."""

import pytest
from playwright.sync_api import expect

FILE = "Prices\n\nid;name;price;day\n1;<b>Zoë</b>;1.234,5;01/02/2024\nTotal;;1.234,5;\n"

pytestmark = pytest.mark.slow


def test_a_file_is_previewed_uploaded_traced_dropped_and_undropped(empty_stack, visit):
    owner = visit(empty_stack, "owner")
    page = owner.page
    owner.follow("Create a tenant").fill(Slug="north", Name="North Air").press("Create tenant")
    headers = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
    owner.follow("Datasets").follow("Upload a file")
    file = {"name": "prices.csv", "mimeType": "text/csv", "buffer": FILE.encode("cp1252")}
    owner.sees("You hold CREATE on no schema").follow("Grant it")
    page.get_by_label("MANAGE").check()
    page.get_by_label("TABLE_READ_DATA").check()
    page.get_by_label("TABLE_WRITE_DATA").check()
    page.locator("[name=on]").select_option(index=1)
    owner.press("Grant").follow("Datasets").follow("Upload a file")

    page.get_by_label("File", exact=True).set_input_files(file | {"name": "mistake.csv"})
    page.get_by_label("File", exact=True).set_input_files(file)
    expect(page.get_by_label("Name", exact=True)).to_have_value("prices")
    owner.sees("line 4 has '01/02/2024'").fill(Dates="day-first")
    owner.sees("2024-02-01", "<b>Zoë</b>", "was skipped as a total")
    page.get_by_label("price", exact=True).select_option(label="long")
    owner.sees("Line 4, column 'price'").press("Create the table").sees("Line 4, column 'price'")
    page.get_by_label("price", exact=True).select_option(label="decimal(18,2)")
    owner.sees("1234.50").press("Create the table").sees("Created", "decimal(18,2)", "upload")
    owner.follow("Rows").sees("1234.50")

    view = {"workspace": "north", "name": "dear", "kind": "view"}
    view["view_definition"] = "select * from prices"
    assert page.request.post("/api/v1/objects", data=view, headers=headers).status == 201
    owner.follow("Lineage").sees("made from no other object")
    page.get_by_role("link", name="dear").press("Enter")
    expect(page.get_by_role("heading", name="dear")).to_be_visible()
    owner.settle().fill(View="table").sees("1 upstream").follow("prices")

    owner.follow("Drop").sees("dear", "directly").press("Drop it").sees("Dropped prices")
    owner.press("Undrop").sees("Restored").follow("Rows").sees("1234.50")

    owner.follow("Replace its rows")
    newer = b"id,name,price,day\n2,Ana,7.25,2024-03-01\n"
    page.get_by_label("File", exact=True).set_input_files(file | {"buffer": newer})
    expect(page.get_by_label("Sheet")).to_have_value("")
    owner.press("Replace its 1 row").sees("Replaced").follow("Datasets").follow("dear")
    owner.follow("Rows").sees("7.25")
