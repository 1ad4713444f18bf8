"""The identity provider's access tokens, on both APIs."""

import time
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from governance.access import audit
from governance.access.grants import grant
from governance.access.principals import (
    change_principal,
    create_principal,
    reset_password,
    set_password,
)
from governance.decisions import approval, proposals
from governance.decisions.kind import parse
from governance.models import Identity, Principal, Privilege
from governance.refusals import Invalid
from tests.governance.iceberg_rest.engine import Engine, ok
from tests.security.issuer import CLIENT, new_key

client = Client()


def answers(token):
    headers = {"Authorization": f"Bearer {token}"}
    addresses = ("/api/v1/objects", "/iceberg/v1/config?warehouse=east")
    return [client.get(address, headers=headers) for address in addresses]


def statuses(token):
    return {response.status_code for response in answers(token)}


def ana():
    return Identity.objects.get(subject="1001").principal


@pytest.fixture
def clock():
    start = timezone.now().replace(second=0, microsecond=0)
    with time_machine.travel(start, tick=False) as clock:
        yield clock


def test_a_token_that_is_wrong_in_any_one_way_is_refused_and_makes_nobody(issuer):
    now = int(time.time())
    wrong = {
        "issuer": issuer.token(iss=f"{issuer.url}/other"),
        "audience": issuer.token(aud="https://other.test"),
        "an ID token": issuer.token(aud=CLIENT),
        "expired": issuer.token(exp=now - 60),
        "early": issuer.token(nbf=now + 3600),
        "signature": issuer.token(key=new_key()),
        "unknown key": issuer.token(kid="other", key=new_key()),
        "unsigned": issuer.token(algorithm="none"),
        "shared secret": issuer.token(algorithm="HS256", key="s" * 32),
        "NUL": issuer.token(sub="a\0b"),
        "unmapped": issuer.token(groups=["strangers", {"staff": 1}]),
        "would-be owner": issuer.token(groups=["admins"]),
        "cut short": issuer.token()[:60],
    } | {f"no {name}": issuer.token(**{name: None}) for name in ("iss", "aud", "sub", "exp", "iat")}
    assert {why: statuses(token) for why, token in wrong.items()} == {why: {401} for why in wrong}
    assert not Identity.objects.exists()
    assert statuses(issuer.token()) == {200}


def test_without_an_audience_the_apis_take_none_of_the_providers_tokens(issuer, settings):
    settings.OIDC_AUDIENCE = ""
    assert statuses(issuer.token()) == statuses(issuer.token(aud="")) == {401}
    assert issuer.asked == []


def test_a_token_expires_though_its_signature_was_just_checked(issuer, clock):
    token = issuer.token(exp=int(time.time()) + 5)
    assert statuses(token) == {200}
    clock.shift(40)
    assert statuses(token) == {401}


def test_a_name_takes_over_nobody_and_a_new_name_is_the_same_person(estate, issuer):
    for subject, name in enumerate(["owner", "OWNER", "carbon", "\N{CYRILLIC SMALL LETTER O}wner"]):
        assert statuses(issuer.token(sub=str(subject), preferred_username=name)) == {200}
    made = Principal.objects.filter(identity__isnull=False)
    assert sorted(each.name.partition("-")[0] for each in made) == [
        *("OWNER", "carbon", "owner", "wner")
    ]
    assert {(each.role, each.has_usable_password()) for each in made} == {("viewer", False)}
    assert estate.owner not in made
    assert statuses(issuer.token(sub="0", preferred_username="renamed")) == {200}
    assert Identity.objects.count() == 4


def test_the_same_subject_at_another_issuer_is_somebody_else(issuer):
    statuses(issuer.token())
    Identity.objects.update(issuer="https://former.test")
    statuses(issuer.token())
    assert Principal.objects.filter(identity__subject="1001").count() == 2


def test_role_and_groups_follow_the_newest_token_on_the_record(estate, issuer, clock):
    analysts, local = (
        create_principal(n, "group", actor=estate.owner) for n in ("analysts", "local")
    )
    grant(analysts, [Privilege.TABLE_READ_DATA], estate.east, actor=estate.owner)
    rows = f"/api/v1/objects/{estate.create().id}/rows"
    old = issuer.token(groups=["staff", "platform", "east-analysts"])

    def read(token):
        return client.get(rows, headers={"Authorization": f"Bearer {token}"}).status_code

    assert (read(old), ana().role) == (200, "operator")
    ana().groups.add(local)
    clock.shift(5)
    assert (read(issuer.token(groups=["staff"])), ana().role) == (403, "viewer")
    clock.shift(120)
    assert (read(old), ana().role) == (403, "viewer")
    assert (read(issuer.token(groups=None)), ana().role) == (404, "")
    changes = audit.timeline(ana()).filter(action="changed", actor__name="carbon").reverse()
    assert [(each.detail["role"], each.detail["groups"]) for each in changes] == [
        ("operator", ["analysts"]),
        ("viewer", ["local"]),
        ("", ["local"]),
    ]


def test_a_group_that_is_no_longer_mapped_is_left(estate, issuer, settings):
    create_principal("analysts", "group", actor=estate.owner)
    statuses(issuer.token(groups=["east-analysts"]))
    assert ana().groups.count() == 1
    settings.OIDC_GROUPS = {}
    statuses(issuer.token(groups=["east-analysts"]))
    assert ana().groups.count() == 0


def test_only_a_decision_makes_an_owner_and_the_provider_unmakes_none(estate, issuer):
    statuses(issuer.token(groups=["admins", "staff"]))
    assert ana().role == "viewer"
    appoint = parse("set-role", {"person": "ana", "role": "owner"})
    approval.approve(proposals.propose(appoint, "Asked", actor=estate.operator), actor=estate.owner)
    assert (statuses(issuer.token(groups=[])), ana().role) == ({200}, "owner")


def test_a_deactivated_principal_stays_out_at_once_and_with_any_token(estate, issuer):
    token = issuer.token()
    assert statuses(token) == {200}
    change_principal(ana(), role="viewer", is_active=False, groups=[], actor=estate.owner)
    assert statuses(token) == statuses(issuer.token(groups=["platform"])) == {401}
    assert (ana().is_active, ana().role) == (False, "viewer")


def test_what_the_provider_decides_is_not_set_by_hand(estate, issuer):
    statuses(issuer.token())
    with pytest.raises(Invalid, match="follows its groups"):
        change_principal(ana(), role="operator", is_active=True, groups=[], actor=estate.owner)
    with pytest.raises(Invalid, match="logs in at the identity provider"):
        set_password(ana(), "a long enough password", actor=estate.owner)
    with pytest.raises(Invalid, match="logs in at the identity provider"):
        reset_password(ana().name)


def test_the_command_line_lets_an_owner_in_without_the_provider(estate, issuer):
    statuses(issuer.token())
    Principal.objects.filter(id=ana().id).update(role="owner")
    password = reset_password(ana().name)
    assert ana().check_password(password)


def test_a_client_is_a_service_that_holds_nothing_until_granted(estate, issuer, clock):
    engine = Engine(estate)
    ok(engine.create())
    ok(engine.load())
    with CaptureQueriesContext(connection) as with_its_own:
        ok(engine.load())
    engine.token = issuer.token(sub="etl", client_id="etl", preferred_username=None, groups=None)
    assert engine.load().status_code == 404
    etl = Principal.objects.get(name="etl", kind="service", role="")
    grant(etl, [Privilege.TABLE_WRITE_DATA], estate.east, actor=estate.owner)
    ok(engine.load())
    with CaptureQueriesContext(connection) as with_the_providers:
        ok(engine.load())
    assert len(with_the_providers) == len(with_its_own)
    form = f"grant_type=client_credentials&client_id=etl&client_secret={engine.token}"
    assert engine.send("POST", "/v1/oauth/tokens", form.encode()).status_code == 401


def test_a_new_key_is_fetched_and_a_withdrawn_one_stops_working(issuer, clock):
    old = issuer.token()
    assert statuses(old) == {200}
    issuer.keys = {"second": new_key()}
    clock.shift(timedelta(minutes=1))
    assert statuses(issuer.token(kid="second")) == {200}
    assert statuses(old) == {401}


def test_a_withdrawn_key_stops_working_even_if_no_new_one_is_seen(issuer, clock):
    old = issuer.token()
    assert statuses(old) == {200}
    issuer.keys = {"second": new_key()}
    clock.shift(timedelta(minutes=6))
    assert statuses(old) == {401}


def test_made_up_keys_do_not_flood_the_provider(issuer, clock):
    for n in range(10):
        assert statuses(issuer.token(kid=f"made-up-{n}", key=new_key())) == {401}
    assert issuer.asked.count("jwks_uri") == 1


def test_known_keys_outlast_a_short_outage_and_a_long_one_is_named(estate, issuer, clock):
    assert statuses(issuer.token()) == {200}
    issuer.away = True
    clock.shift(timedelta(minutes=30))
    assert statuses(issuer.token()) == {200}
    clock.shift(timedelta(minutes=31))
    rest, iceberg = answers(issuer.token())
    assert (rest.status_code, rest.json()["code"]) == (503, "provider-unavailable")
    assert iceberg.json()["error"]["type"] == "ServiceUnavailableException"
    assert estate.api().get("/objects").status_code == 200


def test_a_provider_that_goes_by_another_name_is_not_believed(issuer, caplog):
    issuer.calls_itself = "https://other.test"
    assert statuses(issuer.token()) == {503}
    assert "It calls itself https://other.test" in caplog.text
