"""A new installation, and what the console does when an answer goes wrong."""

import json
import re

from playwright.sync_api import expect


def test_the_first_owner_creates_a_tenant_and_uses_its_token(empty_stack, visit):
    owner = visit(empty_stack, "owner").sees("Create your first tenant")
    expect(owner.page.locator("main")).not_to_contain_text("Phase")

    owner.follow("Create a tenant").fill(Slug="north", Name="North Air").press("Create tenant")
    token = owner.page.locator("#secret").inner_text()
    example = owner.page.locator("#example").inner_text()
    born = owner.page.request.post(
        example.split()[1],
        data=json.loads(example.split("'")[1]),
        headers={"Authorization": f"Bearer {token}"},
    )
    assert born.status == 201

    owner.follow("Datasets").sees("events").fill(Search="nothing").sees("Nothing matches")
    expect(owner.page).to_have_url(re.compile("q=nothing"))
    owner.follow("Clear filters").follow("events").sees("sealed as a native")
    owner.press("Provenance")
    expect(owner.page.get_by_text("Recorded only at birth")).to_be_visible()

    owner.follow("Censuses").press("Run a census").sees("request · owner", within="#results")
    owner.follow("Overview").sees("Nothing is open")


def test_a_refused_fragment_and_an_expired_login_are_not_silent(empty_stack, visit):
    owner = visit(empty_stack, "owner").open("/decisions/new/set-role/")

    owner.context.clear_cookies(name="csrftoken")
    owner.fill(Role="viewer").sees("Nothing was changed", within="#preview")
    assert all("403" in fault for fault in owner.faults)
    owner.faults.clear()

    owner.open("/findings/").context.clear_cookies(name="sessionid")
    owner.fill(Search="anything")
    expect(owner.page).to_have_url(re.compile(r"/login/\?next=/findings/"))
