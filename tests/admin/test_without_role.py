"""A person with no role, on every route of the URL table. Markers lie in all that is not theirs."""

import re
from html import unescape
from urllib.parse import urlsplit

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import resolve

from governance.access.grants import grant
from governance.access.principals import change_principal, create_principal, set_password
from governance.admin.site import WITHOUT_ROLE
from governance.admin.urls import PAGES
from governance.datasets.drops import drop_object
from governance.datasets.tenants import create_schema
from governance.models import AuditRecord, Dataset, Port, Principal, Privilege
from tests.admin.factories import HTMX, client_of, furnish, says, url

MARKER = "zebra"
LINK = re.compile(r'(?:href|action|hx-get|hx-post|data-url)="(/(?!static/)[^"]*)"')


@pytest.fixture
def ana(estate):
    """Reads one table of east's, through a group."""
    person, group = (
        create_principal(name, kind, actor=estate.owner)
        for name, kind in [("ana", "person"), ("readers", "group")]
    )
    change_principal(person, groups=[group], actor=estate.owner)
    source = estate.create(f"{MARKER}_source")
    own = estate.create("orders", producer="transform", sources=[source.id])
    estate.create(f"{MARKER}_product", producer="transform", sources=[own.id])
    estate.append(own, [{"id": 1, "tail": "hers"}])
    grant(group, [Privilege.TABLE_READ_DATA], own, actor=estate.owner)
    return person


def plant_markers(estate):
    """Returns one of everything, and a pattern that finds its names and ids."""
    others = furnish(estate, MARKER)
    Port.objects.update(name="export", description="")  # Any principal may see a port.
    create_schema(estate.east.catalogs.get(), MARKER, actor=estate.owner)
    west = {"workspace": "west", "actor": estate.west_app}
    estate.create(f"{MARKER}_live", **west)
    drop_object(estate.create(f"{MARKER}_dropped", **west).id, purge=False, actor=estate.west_app)
    ids = [
        *Dataset.objects.exclude(name="orders").values_list("id", flat=True),
        *Principal.objects.exclude(name="ana").values_list("id", flat=True),
        *(each.pk for each in (estate.west, *vars(others).values())),
    ]
    names = [MARKER, r"\bwest\b", "second-owner", others.tenant.slug, others.principal.name]
    return others, re.compile("|".join([*names, *map(str, ids)]), re.IGNORECASE)


@pytest.mark.slow
def test_no_route_tells_of_what_is_not_theirs_and_every_other_id_is_not_found(estate, ana):
    others, markers = plant_markers(estate)
    client, before = client_of(ana), AuditRecord.objects.count()
    by_id = {page.name for page in PAGES if page.pattern.converters}
    queries = [{}, {"q": "ebr"}, {"export": "csv"}, {"drawn": "2000-01-01T00:00:00+00:00"}]
    for name, address in others.addresses():
        asked = queries if name in WITHOUT_ROLE else queries[:1]
        for response in (send(address, q) for send in (client.get, client.post) for q in asked):
            said = f"{response.getvalue().decode()} {response.headers}"
            assert not [each for each in markers.findall(said) if each not in address], address
            if name in by_id:
                assert response.status_code in (404, 405), address
            elif name not in WITHOUT_ROLE:
                assert response.status_code == (302 if name == "overview" else 403), address
    assert AuditRecord.objects.count() == before


@pytest.mark.slow
def test_every_link_that_they_are_shown_opens_and_leads_to_no_marker(estate, ana):
    _others, markers = plant_markers(estate)
    client, waiting, seen = client_of(ana), {"/datasets/"}, set()
    while waiting:
        seen.add(address := waiting.pop())
        response = client.get(address, follow=True)
        said = response.getvalue().decode()
        assert response.status_code in (200, 405), address
        assert not markers.findall(said), address
        waiting |= {unescape(link) for link in LINK.findall(said) if "?o=" not in link} - seen
    routes = {resolve(urlsplit(address).path).url_name for address in seen}
    assert routes >= {"dataset-section", "connect", "sql-tables", "new-token", "password", "search"}
    assert not routes & {"upload", "new-dataset", "drop"}


def test_they_log_in_with_a_password_and_land_on_their_datasets(estate, ana, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    set_password(ana, "a long enough password", actor=estate.owner)
    login = {"username": "ana", "password": "a long enough password"}
    page = client_of(None).post("/login/", login, follow=True)
    assert page.redirect_chain[-1] == (url("datasets"), 302)
    assert [each.name for each in page.context["cl"].result_list] == ["orders"]
    assert "1–1 of 1" in says(page)
    summary = page.client.get(url("dataset", Dataset.objects.get(name="orders")))
    assert "none that you may see" in summary.text
    links = page.context["navigation"].values()
    assert [link.route for group in links for link in group] == ["datasets", "sql", "tokens"]


@pytest.mark.slow
def test_they_query_and_issue_tokens_and_upload_only_where_granted(estate, ana):
    client, home = client_of(ana), Dataset.objects.get(name="orders").schema
    asked = {"schema": home.id, "sql": "SELECT tail FROM orders"}
    assert "<td>hers</td>" in client.post(url("sql"), asked, headers=HTMX).text

    token = {"name": "laptop", "lifetime": 1}
    assert client.post(url("new-token"), token | {"principal": "ana"}).context["secret"]
    assert "not yours to" in client.post(url("new-token"), token | {"principal": "east-app"}).text

    assert "You hold CREATE on no schema" in client.get(url("upload")).text
    inbox = create_schema(home.catalog, "inbox", actor=estate.owner)
    grant(ana, [Privilege.CREATE], inbox, actor=estate.owner)
    assert list(client.get(url("upload")).context["form"].fields["schema"].queryset) == [inbox]
    new = {"schema": inbox.id, "name": "mine", "storage_backend": "iceberg", "create": ""}
    done = client.post(url("upload"), new | {"file": SimpleUploadedFile("a.csv", b"id\n1\n")})
    assert client.get(done["HX-Redirect"]).context["dataset"].name == "mine"


def test_choices_hold_only_what_can_be_chosen(estate, ana):
    def choices(user, field, route, *args):
        form = client_of(user).get(url(route, *args)).context["form"]
        return [str(label) for value, label in form.fields[field].choices if value]

    grant(estate.viewer, [Privilege.MANAGE], estate.west.catalogs.get(), actor=estate.owner)
    assert choices(estate.viewer, "on", "new-grant") == ["west › main", "west › main › default"]
    assert choices(estate.viewer, "principal", "new-token") == ["viewer"]
    assert "second-owner" not in choices(estate.owner, "principal", "new-token")
    assert choices(estate.viewer, "catalog", "new-schema", estate.west) == []
    assert choices(ana, "schema", "sql") == ["east › main › default"]
    change = client_of(estate.owner).get(url("change-principal", ana.groups.get()))
    assert list(change.context["form"].fields) == ["is_active"]
