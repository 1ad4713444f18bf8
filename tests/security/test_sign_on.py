"""Each way in which a login at the provider is refused. tests/conformance walks the real one."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from django.test import Client

from governance.access.principals import create_principal
from governance.models import Identity
from tests.security.issuer import CLIENT


def log_in(issuer, *, client=None, to="/findings/", state=None, **claims):
    client = client or Client()
    asked = dict(parse_qsl(urlsplit(client.get("/oidc/start", {"next": to}).url).query))
    issuer.id_token = issuer.token(**{"aud": CLIENT, "nonce": asked["nonce"]} | claims)
    return client.get("/oidc/callback", {"code": "code", "state": state or asked["state"]})


def is_in(client):
    return client.get("/findings/").status_code == 200


def test_a_login_returns_to_our_own_pages_only_and_cannot_be_replayed(issuer):
    assert log_in(issuer, to="https://elsewhere.test/").url == "/"
    response = log_in(issuer)
    assert (response.url, is_in(response.client)) == ("/findings/", True)
    again = response.wsgi_request.get_full_path()
    assert [each.get(again).status_code for each in (response.client, Client())] == [403, 403]


def test_an_answer_that_is_wrong_in_any_one_way_logs_nobody_in_and_locks_nobody_out(issuer):
    client = Client()
    for wrong, why in [
        ({"state": "another"}, "not started here"),
        ({"nonce": "another"}, "belongs to another login"),
        ({"nonce": None}, "belongs to another login"),
        ({"aud": "another-client"}, "Audience"),
        ({"iss": "https://other.test"}, "Its issuer is not"),
        ({"exp": 1}, "expired"),
        ({"groups": ["strangers"]}, "has access to Carbon"),
    ]:
        response = log_in(issuer, client=client, **wrong)
        assert (response.status_code, why in response.text, is_in(client)) == (403, True, False)
    assert log_in(issuer, client=client).status_code == 302


def test_a_group_with_no_role_opens_ones_own_pages_until_the_provider_takes_it_away(issuer, estate):
    create_principal("analysts", "group", actor=estate.owner)
    client = log_in(issuer, groups=["east-analysts"]).client
    assert [client.get(page).status_code for page in ("/datasets/", "/findings/")] == [200, 403]
    again = log_in(issuer, groups=[])
    assert (again.status_code, "has access to Carbon" in again.text) == (403, True)


def test_groups_may_come_from_userinfo_but_only_the_same_subjects(issuer):
    issuer.userinfo = {"sub": "another", "groups": ["platform"]}
    assert "somebody else" in log_in(issuer, groups=None).text
    issuer.userinfo["sub"] = "1001"
    assert is_in(log_in(issuer, groups=None).client)
    assert Identity.objects.get().principal.role == "operator"


def test_a_link_with_an_error_logs_nobody_out(issuer):
    client = log_in(issuer).client
    assert client.get("/oidc/callback", {"error": "access_denied"}).status_code == 403
    assert is_in(client)


@pytest.mark.parametrize("known", [False, True])
def test_an_outage_of_the_provider_is_explained(issuer, known):
    if known:
        log_in(issuer)
    issuer.away = True
    response = log_in(issuer) if known else Client().get("/oidc/start")
    assert (response.status_code, "identity provider" in response.text) == (503, True)


def test_the_login_page_offers_sign_on_only_where_there_is_a_provider(issuer, settings):
    assert "/oidc/start?next=%2Fports%2F" in Client().get("/login/?next=/ports/").text
    settings.OIDC_ISSUER = ""
    assert "/oidc/start" not in Client().get("/login/").text
