"""Tokens with the claims that Microsoft documents for Entra ID, which cannot run here."""

import pytest
from django.utils import timezone

from governance.models import Identity, Principal
from tests.security.test_provider_tokens import answers, statuses

OVERAGE = {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "graph"}}}


@pytest.fixture
def token(issuer, settings):
    tenant = issuer.url.rpartition("/")[2]
    settings.OIDC_ISSUER = issuer.url = issuer.calls_itself = f"{issuer.url}/v2.0"
    return lambda **claims: issuer.token(**{"tid": tenant, "oid": "oid-ana", "azp": "cli"} | claims)


def admitted():
    return list(Identity.objects.values_list("subject", "principal__name", "principal__kind"))


def test_a_person_is_the_same_in_every_application(token):
    assert statuses(token(sub="in-the-console")) == statuses(token(sub="in-the-api")) == {200}
    assert admitted() == [("oid-ana", "ana", "person")]


def test_an_oid_means_nothing_from_another_provider(token):
    assert statuses(token(tid="another")) == {200}
    assert admitted() == [("1001", "ana", "person")]


@pytest.mark.parametrize("claims", [{"sub": "oid-ana"}, {"idtyp": "app"}])
def test_an_application_is_a_service_that_holds_nothing(token, claims):
    assert statuses(token(groups=None, preferred_username=None)) == {401}
    assert statuses(token(groups=None, preferred_username=None, **claims)) == {200, 404}
    assert admitted() == [("oid-ana", "cli", "service")]


def test_those_who_are_stored_under_a_sub_keep_their_principals(token, issuer):
    for name in ("console", "api"):
        person = Principal.objects.create(name=name, kind="person")
        stored = {"issuer": issuer.url, "subject": name, "asserted_at": timezone.now()}
        Identity.objects.create(principal=person, **stored)
    Principal.objects.update(role="viewer")
    Principal.objects.filter(name="api").update(is_active=False)

    assert [statuses(token(sub=sub)) for sub in ("console", "api", "new")] == [{200}, {401}, {200}]
    assert sorted(admitted()) == [("api", "api", "person"), ("oid-ana", "console", "person")]


@pytest.mark.parametrize("overage", [OVERAGE, {"hasgroups": True}])
def test_groups_that_were_left_out_are_not_taken_for_none(token, overage):
    assert statuses(token()) == {200}

    refused, _ = answers(token(groups=None, **overage))

    assert refused.status_code == 401
    assert "left your groups out" in refused.json()["detail"]
    assert Principal.objects.get(name="ana").role == "viewer"
    Principal.objects.filter(name="ana").update(role="owner")
    assert statuses(token(groups=None, **overage)) == {200}


def test_app_roles_serve_in_place_of_too_many_groups(token, settings):
    settings.OIDC_GROUPS_CLAIM = "roles"
    assert statuses(token(groups=None, roles=["platform"], **OVERAGE)) == {200}
    assert Principal.objects.get(name="ana").role == "operator"
