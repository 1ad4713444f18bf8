"""A real `carbon up`, a real OpenID provider and a real browser."""

import time

import pytest
import requests
from playwright.sync_api import expect
from pyiceberg.catalog.rest import RestCatalog

from tests.conformance.provider.running import AUDIENCE, SECRET, Provider
from tests.conformance.tenants import make_tenant
from tests.support.browser import Visitor
from tests.support.stack import running


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    provider = Provider(tmp_path_factory.mktemp("provider"))
    provider.start()
    yield provider
    provider.stop()


@pytest.fixture(scope="module")
def stack(provider, tmp_path_factory):
    with running(
        tmp_path_factory.mktemp("stack") / "home",
        port=provider.carbon_port,
        CARBON_OIDC_ISSUER=provider.url,
        CARBON_OIDC_CLIENT_ID="carbon",
        CARBON_OIDC_CLIENT_SECRET=SECRET,
        CARBON_OIDC_AUDIENCE=AUDIENCE,
        CARBON_OIDC_ROLES='{"platform": "operator", "staff": "viewer"}',
    ) as stack:
        make_tenant(stack, "east")
        yield stack


@pytest.fixture
def sign_on(chromium, stack):
    def sign_on(subject, page="/findings/"):
        visitor = Visitor(chromium, stack.url).open(page).follow("Continue with single sign-on")
        return visitor.fill(Subject=subject).press("Sign in")

    return sign_on


def statuses(stack, token):
    headers = {"Authorization": f"Bearer {token}"}
    addresses = ("/api/v1/objects", "/iceberg/v1/config?warehouse=east")
    return [requests.get(stack.url + each, headers=headers).status_code for each in addresses]


def test_a_person_signs_on_and_has_the_role_of_their_groups_each_time(provider, stack, sign_on):
    provider.knows("1001", "ana", "platform")
    ana = sign_on("1001")
    expect(ana.page).to_have_url(f"{stack.url}/findings/")
    ana.open("/principals/?role=operator").sees("ana")
    assert ana.faults == []

    provider.knows("1001", "ana", "alumni")
    sign_on("1001").sees("None of your groups")
    ana.open("/findings/").sees("This page needs a role")
    assert all("403" in fault for fault in ana.faults)
    ana.faults.clear()


def test_the_name_of_the_owner_does_not_make_one_the_owner(provider, sign_on):
    provider.knows("1002", "owner", "staff")
    sign_on("1002", "/principals/?role=viewer").sees("owner-")


def test_a_person_who_is_deactivated_stays_out(provider, stack, sign_on, visit):
    provider.knows("1003", "bo", "staff")
    sign_on("1003").sees("Findings")
    token = provider.tokens_of("1003")["access_token"]
    assert statuses(stack, token) == [200, 200]

    owner = visit(stack, "owner").open("/principals/").follow("bo")
    owner.open(f"{owner.page.url}change/").page.get_by_label("Active").uncheck()
    owner.press("Save").sees("Saved.")
    sign_on("1003").sees("bo is deactivated")
    assert statuses(stack, token) == [401, 401]


def test_access_tokens_work_on_both_apis_and_other_tokens_on_neither(provider, stack):
    provider.knows("1004", "cy", "staff")
    tokens = provider.tokens_of("1004")
    uri = f"{stack.url}/iceberg"
    catalog = RestCatalog("carbon", uri=uri, warehouse="east", token=tokens["access_token"])
    assert ("default",) in catalog.list_namespaces()
    assert statuses(stack, provider.service_token()) == [200, 404]  # It holds no grant.
    assert statuses(stack, tokens["id_token"]) == [401, 401]
    assert statuses(stack, provider.service_token("urn:another:api")) == [401, 401]


def test_the_providers_new_key_is_taken_up_without_a_restart(provider, stack):
    assert statuses(stack, provider.service_token())[0] == 200
    provider.stop()
    provider.start()
    token, deadline = provider.service_token(), time.monotonic() + 120
    while statuses(stack, token)[0] != 200:  # Carbon pauses between readings of the keys.
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_the_api_reference_works_under_the_content_policy_and_inline_script_does_not(stack, visit):
    owner = visit(stack, "owner")
    owner.open("/api/v1/docs").sees("/api/v1/objects", within="#swagger-ui")
    assert owner.faults == []
    with pytest.raises(Exception, match="Content Security Policy"):
        owner.page.add_script_tag(content="document.title = 'ran'")
    assert owner.open("/").page.title() != "ran"
    owner.faults.clear()
