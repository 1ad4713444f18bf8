"""What a person is told when a form is repeated, stale, or about something that is gone.

tests/security/matrix/test_forms.py sends every form.
"""

import re
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db.models import F

from governance.access.grants import grant, revoke
from governance.access.principals import change_principal, create_principal
from governance.access.tokens import issue_token
from governance.admin import grants
from governance.datasets.placement import rename_object
from governance.decisions import proposals
from governance.decisions.kind import parse
from governance.models import ApiToken, Census, Dataset, IdempotentRequest, Privilege, Workspace
from tests.admin.factories import HTMX, client_of, says, url

TOKEN = {"principal": "owner", "name": "laptop", "lifetime": 1}


def opened(client, address, to=None):
    """Opens a page. Returns a function that sends a form of it, with its hidden fields."""
    hidden = re.findall(
        r'name="(csrfmiddlewaretoken|drawn)" value="([^"]+)"', client.get(address).text
    )

    def send(values=(), **headers):
        headers["Referer"] = f"http://testserver{address}"
        return client.post(to or address, dict(hidden) | dict(values), headers=headers, follow=True)

    return send


def let_pass(**time):
    IdempotentRequest.objects.update(created_at=F("created_at") - timedelta(**time))


def secret_of(page):
    return re.search(r"carbon_[\w-]{43}", page.text)[0]


def test_a_tenant_made_twice_shows_the_same_token_and_only_for_a_while(estate):
    send = opened(client_of(estate.owner), url("new-tenant"))
    north = {"slug": "north", "name": "North", "with_service": "on"}
    assert secret_of(send(north)) == secret_of(send(north))
    let_pass(minutes=6)
    late = send(north).text
    assert ("If its token is lost, revoke it" in late, "carbon_" in late) == (True, False)
    assert Workspace.objects.filter(slug="north").count() == 1
    assert ApiToken.objects.filter(principal__name="north-app").count() == 1


def test_the_same_values_from_a_new_page_or_new_values_are_no_repeat(estate):
    client = client_of(estate.owner)
    send, anew = (opened(client, url("new-token")) for _ in range(2))
    pages = [send(TOKEN), anew(TOKEN), send(TOKEN | {"name": "desk"})]
    assert len(set(map(secret_of, pages))) == 3


def test_a_refused_form_can_be_sent_again_as_it_was(estate):
    send = opened(client_of(estate.viewer), url("new-catalog", estate.east))
    assert "does not hold CREATE" in send({"name": "lab"}).text
    grant(estate.viewer, [Privilege.CREATE], estate.east, actor=estate.owner)
    assert "Created." in send({"name": "lab"}).text


def test_a_form_that_crashed_after_its_effect_is_not_done_again(estate, monkeypatch):
    send = opened(client_of(estate.owner), url("new-token"))
    with monkeypatch.context() as patch:
        patch.setattr(grants, "reveal", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            send(TOKEN)
    assert "See whether it was done" in send(TOKEN).text
    assert estate.owner.tokens.count() == 1


def test_a_button_pressed_twice_acts_once_but_acts_again_later(estate):
    client, headers = client_of(estate.owner), HTMX | {"X-CSRFToken": "of one page"}

    def press():
        Census.objects.update(state="running")
        client.post(url("run-census"), headers=headers)
        return Census.objects.count()

    assert [press(), press()] == [1, 1]
    let_pass(seconds=6)
    assert press() == 2


def test_an_old_form_does_not_reactivate_a_person_and_says_who_changed_what(estate):
    address, saved = url("change-principal", estate.viewer), {"role": "operator", "is_active": "on"}
    client, theirs = client_of(estate.owner), client_of(estate.viewer)
    send = opened(client, address)
    change_principal(estate.viewer, is_active=False, actor=estate.second_owner)
    page = send(saved)
    assert "after you opened the page. second-owner deactivated viewer." in says(page)
    assert page.context["form"].initial["is_active"] is False
    assert send(saved, **HTMX)["HX-Refresh"] == "true"
    assert theirs.get(url("datasets")).status_code == 302
    assert "Saved." in opened(client, address)({"role": "operator"}).text


def test_what_overwrites_nothing_is_not_stale(estate):
    client = client_of(estate.owner)
    kind = parse("set-role", {"person": "viewer", "role": "operator"})
    decision = proposals.propose(kind, "Why", actor=estate.operator)
    comment = opened(client, url("decision", decision), url("comment", decision))
    save = opened(client, url("change-principal", estate.viewer))
    proposals.reject(decision, "", actor=estate.second_owner)
    issue_token(estate.viewer, "laptop", actor=estate.viewer)
    assert "Comment added." in comment({"note": "Late"}).text
    assert "Saved." in save({"role": "viewer", "is_active": "on"}).text


def test_one_with_no_role_is_stopped_too_but_is_told_nothing_from_the_audit_log(estate):
    table, ana = estate.create(), create_principal("ana", "person", actor=estate.owner)
    grant(ana, [Privilege.MANAGE], table, actor=estate.owner)
    send = opened(client_of(ana), url("drop", table))
    rename_object(table.id, table.schema, "precious", actor=estate.app)
    page = send().text
    assert ("this changed after you opened" in page, "east-app" in page) == (True, False)
    assert Dataset.objects.live().filter(id=table.id).exists()


def test_acting_on_what_is_gone_says_so_on_the_page_that_it_came_from(estate):
    held = estate.app.grants.first()
    send = opened(client_of(estate.owner), url("grants"), url("revoke-grant", held))
    revoke(held, actor=estate.second_owner)
    page = send()
    assert (page.status_code, "That is gone: it was removed" in page.text) == (200, True)


def test_a_form_sent_after_the_session_ended_comes_back_to_its_page(estate):
    client = client_of(estate.owner)
    send = opened(client, url("new-token"))
    client.session.flush()
    page = send(TOKEN)
    assert "Your session had ended, so nothing was done" in page.text
    assert page.context["next"] == "http://testserver/tokens/new/"


@pytest.mark.parametrize("drawn", ["soon", "\x00", "0001-01-01T00:00+23:00"])
def test_a_damaged_time_is_refused(estate, drawn):
    response = client_of(estate.owner).post(
        url("change-principal", estate.viewer), {"drawn": drawn}
    )
    assert (response.status_code, "This form is damaged" in response.text) == (400, True)


@pytest.mark.slow
def test_a_statement_that_creates_is_run_once(estate):
    table, client = estate.create(), client_of(estate.owner)
    grant(estate.owner, Privilege, estate.east, actor=estate.owner)
    send = opened(client, url("sql"))
    asked = {"schema": table.schema_id, "sql": "CREATE TABLE one AS SELECT 1 AS n", "id": uuid4()}
    assert [send(asked, **HTMX).status_code < 400 for _ in range(2)] == [True, False]
    assert Dataset.objects.filter(name="one").count() == 1
