"""A real `carbon up`, a real Keycloak and a real browser."""

import jwt
import pytest
import requests
from playwright.sync_api import expect
from pyiceberg.catalog.rest import RestCatalog

from carbon.local.ports import free_ports
from tests.conformance.keycloak.running import AUDIENCE, SECRET, running_keycloak
from tests.conformance.tenants import make_tenant
from tests.support.browser import Visitor
from tests.support.stack import running

pytestmark = pytest.mark.exhaustive

GRANT = """
from governance.access.grants import grant
from governance.models import Principal, Privilege, Workspace

service = Principal.objects.get(name="Nightly-ETL", kind="service", role="")
owner, east = Principal.objects.get(name="owner"), Workspace.objects.get(slug="east")
grant(service, [Privilege.DESCRIBE], east, actor=owner)
"""


@pytest.fixture(scope="module")
def port():
    return free_ports(1)[0]


@pytest.fixture(scope="module")
def keycloak(port, tmp_path_factory):
    with running_keycloak(tmp_path_factory.mktemp("keycloak"), f"http://127.0.0.1:{port}") as it:
        yield it


@pytest.fixture(scope="module")
def stack(keycloak, port, tmp_path_factory):
    with running(
        tmp_path_factory.mktemp("stack") / "home",
        port=port,
        CARBON_OIDC_ISSUER=keycloak.issuer,
        CARBON_OIDC_CLIENT_ID="carbon",
        CARBON_OIDC_CLIENT_SECRET=SECRET,
        CARBON_OIDC_AUDIENCE=AUDIENCE,
        CARBON_OIDC_ROLES='{"/platform": "operator"}',
    ) as stack:
        make_tenant(stack, "east")
        yield stack


def statuses(stack, token):
    headers = {"Authorization": f"Bearer {token}"}
    addresses = ("/api/v1/objects", "/iceberg/v1/config?warehouse=east")
    return [requests.get(stack.url + each, headers=headers).status_code for each in addresses]


def test_a_client_is_a_service_named_after_it_and_holds_only_what_it_is_granted(keycloak, stack):
    token = keycloak.service_token("Nightly-ETL")
    assert jwt.decode(token, options={"verify_signature": False})["sub"] != "Nightly-ETL"
    assert statuses(stack, token) == [200, 404]

    granted = stack.carbon("shell", "--no-imports", "-c", GRANT)
    assert granted.returncode == 0, granted.stderr

    login = {"credential": f"Nightly-ETL:{SECRET}", "oauth2-server-uri": keycloak.token_url}
    uri = f"{stack.url}/iceberg"
    catalog = RestCatalog("carbon", uri=uri, warehouse="east", scope="profile", **login)
    assert ("default",) in catalog.list_namespaces()


def test_a_token_for_another_audience_is_refused(keycloak, stack):
    assert statuses(stack, keycloak.service_token("elsewhere")) == [401, 401]


@pytest.mark.parametrize("person", ["bo", "service-account-laptop"])
def test_a_person_in_no_mapped_group_stays_out_whatever_their_name(keycloak, stack, person):
    assert statuses(stack, keycloak.token_of(person)) == [401, 401]


def test_a_person_is_one_principal_in_the_console_and_on_the_apis(keycloak, stack, chromium):
    assert statuses(stack, keycloak.token_of("ana")) == [200, 200]

    ana = Visitor(chromium, stack.url).open("/findings/").follow("Continue with single sign-on")
    ana.page.locator("#username").fill("ana")
    ana.page.locator("#password").fill(SECRET)
    ana.page.locator("#kc-login").click()

    expect(ana.page).to_have_url(f"{stack.url}/findings/", timeout=60_000)
    ana.open("/principals/?role=operator").sees("ana")
    expect(ana.page.get_by_text("ana-")).to_have_count(0)
