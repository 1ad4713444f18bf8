"""Forms in a real browser: a double click, an old form, an ended session, and a narrow screen."""

import pytest
from playwright.sync_api import expect

from tests.support.rest import RestClient

pytestmark = pytest.mark.exhaustive

REMARK = "A long remark,\nwith <b>two</b> lines"


def test_a_double_click_and_a_reload_make_one_tenant_and_show_its_token(empty_stack, visit):
    owner = visit(empty_stack, "owner")
    owner.open("/tenants/new/").fill(Slug="north", Name="North").button("Create tenant").dblclick()
    token = owner.page.locator("#secret").inner_text()
    owner.page.reload()
    owner.sees(token)
    assert RestClient.of(empty_stack, "owner")("/tokens?principal=north-app")["count"] == 1


def test_an_old_form_comes_back_with_their_change_and_ones_own(empty_stack, visit):
    owner, other = visit(empty_stack, "owner"), visit(empty_stack, "owner")
    owner.open("/principals/new/").fill(Name="ana").press("Create principal").follow("Change")
    other.open(owner.page.url).page.get_by_label("Active").uncheck()
    other.press("Save").sees("Saved.")
    owner.fill(Role="viewer").press("Save").sees("Nothing was done", "owner deactivated ana.")
    expect(owner.page.get_by_label("Active")).not_to_be_checked()
    owner.press("Save").sees("Saved.", "viewer", "inactive")


def test_a_comment_outlives_an_ended_session_and_is_forgotten_once_sent(empty_stack, visit):
    api, owner = RestClient.of(empty_stack, "owner"), visit(empty_stack, "owner")
    proposal = {"kind": "add-port", "params": {"name": "export"}, "reason": "Why"}
    owner.open(f"/decisions/{api('/decisions', proposal)['id']}/")
    box = owner.page.get_by_role("textbox", name="Comment")
    box.fill(REMARK)
    owner.context.clear_cookies(name="sessionid")
    owner.press("Add comment").sees("Your session had ended", within="body")
    password = empty_stack.local["logins"]["owner"]["password"]
    owner.fill(Name="owner", Password=password).press("Log in")
    expect(box).to_have_value(REMARK)
    owner.press("Add comment").sees("Comment added.", "with <b>two</b> lines")
    expect(box).to_have_value("")
    assert owner.page.evaluate("sessionStorage.getItem('carbon-draft')") is None


def test_the_current_tab_is_in_sight_on_a_phone(empty_stack, visit):
    api = RestClient.of(empty_stack, "owner")
    api("/tenants", {"slug": "south", "name": "South"})
    api("/grants", {"principal": "owner", "privilege": "CREATE", "workspace": "south"})
    columns = [{"name": "id", "type": "long"}]
    table = api("/objects", {"workspace": "south", "name": "orders", "columns": columns})
    owner = visit(empty_stack, "owner", viewport={"width": 375, "height": 700})
    owner.open(f"/datasets/{table['id']}/timeline/")
    expect(owner.page.locator(".tabs [aria-current]")).to_be_in_viewport(ratio=0.9)
