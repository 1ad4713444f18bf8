import re

import pytest
from django.contrib.sessions.models import Session

from governance.access.grants import grant
from governance.access.privileges import holds
from governance.access.tokens import authenticate
from governance.models import Dataset, Grant, Principal, Privilege, Schema
from tests.admin.factories import client_of, url
from tests.support.estate import Api, everything

TENANT = {"slug": "north", "name": "North", "dedicated": "on", "with_service": "on"}
PASSWORD = "a-long-enough-phrase"


def secret_in(response):
    return re.search(r'id="secret"[^>]*>([^<]+)<', response.text)[1]


def test_a_form_says_wholly_in_spanish_why_it_would_be_refused(estate):
    page = client_of(estate.viewer).get(url("new-tenant"), headers={"Accept-Language": "es"})
    assert "Solo un propietario puede crear un inquilino." in page.text


def test_a_tenant_comes_with_a_service_whose_token_is_kept_nowhere(estate):
    response = client_of(estate.owner).post(url("new-tenant"), TENANT)
    secret = secret_in(response)
    service = authenticate(secret)
    assert {(each.workspace.slug, each.privilege) for each in service.grants.all()} == {
        ("north", privilege) for privilege in Privilege
    }
    assert "no-store" in response["Cache-Control"]
    assert "messages" not in response.cookies
    assert secret not in str([session.get_decoded() for session in Session.objects.all()])


def test_a_refused_tenant_leaves_nothing(estate):
    Principal.objects.filter(name="west-app").update(name="north-app")
    client, before = client_of(estate.owner), everything()
    for slug in ("north", "west", "No Good"):
        page = client.post(url("new-tenant"), TENANT | {"slug": slug})
        assert list(page.context["form"].errors) == ["slug"]
    assert everything() == before
    assert not Principal.objects.filter(name="west-app").exists()


def test_a_table_a_view_and_a_volume_are_born_in_a_new_schema(estate):
    client = client_of(estate.owner)
    client.post(url("new-catalog", estate.east), {"name": "lab"})
    catalog = estate.east.catalogs.get(name="lab")
    client.post(url("new-schema", estate.east), {"catalog": catalog.id, "name": "trials"})
    schema = Schema.objects.get(name="trials")
    # A browser sends the hidden fields too.
    form = {"schema": schema.id, "storage_backend": "iceberg", "identity": "id"}
    form |= {"columns": "id long\r\nfare decimal(9, 2)", "view_definition": "select * from table1"}

    def create(kind, **changes):
        asked = form | {"kind": kind, "name": f"{kind}1"} | changes
        return client.post(url("new-dataset"), asked, follow=True)

    assert "You hold CREATE on no schema" in create("table").text
    grant(estate.owner, [Privilege.CREATE], schema, actor=estate.owner)
    assert list(create("table", columns="id wide").context["form"].errors) == ["columns"]
    assert "not recorded" in create("table").text
    table = Dataset.objects.get()
    assert url("dataset", table) in create("view").text
    assert "/volumes/" in create("volume").text
    assert table.shape["identity"] == ["id"]


def test_a_grant_is_made_on_one_dataset_and_revoked(estate):
    client, dataset = client_of(estate.owner), estate.create()
    form = {"principal": "viewer", "on": dataset.id, "privileges": ["TABLE_READ_DATA"]}
    assert "not yours to choose" in client_of(estate.viewer).post(url("new-grant"), form).text
    client.post(url("new-grant"), form)
    assert holds(estate.viewer, Privilege.TABLE_READ_DATA, dataset)
    client.post(url("revoke-grant", Grant.objects.get(principal=estate.viewer)))
    assert not holds(estate.viewer, Privilege.TABLE_READ_DATA, dataset)


def test_a_token_is_issued_for_oneself_and_revoked(estate):
    client, form = client_of(estate.viewer), {"name": "laptop", "lifetime": 7}
    assert "not yours to" in client.post(url("new-token"), form | {"principal": "owner"}).text
    api = Api(secret_in(client.post(url("new-token"), form | {"principal": "viewer"})))
    assert api.get("/objects").status_code == 200
    client.post(url("revoke-token", estate.viewer.tokens.get()))
    assert api.get("/objects").status_code == 401


def test_no_form_makes_an_owner(estate):
    client = client_of(estate.owner)
    form = {"name": "ana", "kind": "person", "role": "owner", "is_active": "on"}
    for address in (url("new-principal"), url("change-principal", estate.viewer)):
        assert list(client.post(address, form).context["form"].errors) == ["role"]
    client.post(url("change-principal", estate.viewer), form | {"role": "operator"})
    assert Principal.objects.get(name="viewer").role == "operator"


def test_a_person_needs_their_password_to_change_it_and_stays_logged_in(estate):
    form = {"name": "ana", "kind": "person", "role": "viewer", "password": PASSWORD}
    client_of(estate.owner).post(url("new-principal"), form)
    ana = Principal.objects.get(name="ana")
    client, new = client_of(ana), {"password": PASSWORD * 2, "again": PASSWORD * 2}
    wrong = client.post(url("password", ana), new | {"current": "guess"})
    assert list(wrong.context["form"].errors) == ["current"]
    client.post(url("password", ana), new | {"current": PASSWORD})
    assert client.get("/").status_code == 200
    assert Principal.objects.get(name="ana").check_password(PASSWORD * 2)


@pytest.mark.exhaustive
def test_the_demo_is_filtered_to_its_known_counts(demo):
    client = client_of(demo.principal("viewer"))

    def count(**filters):
        return client.get(url("datasets"), filters).context["cl"].result_count

    assert (count(), count(lives="native"), count(lives="mirror")) == (123, 15, 97)
    assert (count(substrate="supabase_storage"), count(tenant="fjord")) == (11, 0)
    assert count(q="FIGHTER_J") == 1
    assert "never reads" in client.get(url("dataset-section", demo.foreign, "rows")).text
