"""Which language a request gets, and what stays English whatever it asks for."""

from datetime import timedelta

import pytest
from django.template import Context, Template
from django.template.loader import render_to_string
from django.utils import timezone, translation

from governance.i18n import time_since
from storage.messages import _
from tests.admin.factories import client_of, url

SPANISH = {"Accept-Language": "es-MX,es;q=0.9,en;q=0.8"}


def language_of(response):
    shown = {"es": "Cerrar sesión" in response.text, "en": "Log out" in response.text}
    assert shown[response["Content-Language"]]
    return response["Content-Language"]


def test_a_choice_beats_the_installation_which_beats_the_browser(estate, settings):
    client, page = client_of(estate.viewer), url("phases")
    assert language_of(client.get(page)) == "en"
    assert language_of(client.get(page, headers={"Accept-Language": "fr"})) == "en"
    assert language_of(client.get(page, headers=SPANISH)) == "es"
    settings.CONSOLE_LANGUAGE = "es"
    assert language_of(client.get(page, headers={"Accept-Language": "en"})) == "es"
    client.post("/language/", {"language": "fr"})
    assert language_of(client.get(page)) == "es"
    back = client.post("/language/", {"language": "en", "next": page})
    assert back.url == page
    assert back.cookies[settings.LANGUAGE_COOKIE_NAME]["max-age"] > 300 * 24 * 3600
    assert language_of(client.get(page, headers=SPANISH)) == "en"


def test_the_switch_works_before_login_and_leads_to_no_other_site(estate):
    client = client_of(None)
    assert client.post("/language/", {"language": "es", "next": "//other.example/"}).url == "/"
    assert "Iniciar sesión" in client.get("/login/").text


def test_the_switch_offers_the_other_language_and_comes_back_to_the_page(rf):
    with translation.override("es"):
        form = render_to_string(
            "language/switch.html", {"request": rf.get("/findings/?kind=x"), "csrf_token": "t"}
        )
    assert 'value="/findings/?kind=x"' in form
    assert ('value="en"' in form, 'value="es"' in form) == (True, False)


def test_the_apis_answer_in_english_whatever_is_asked_for(estate, settings):
    settings.CONSOLE_LANGUAGE = "es"
    api = estate.api(estate.operator)
    api.client.defaults["HTTP_ACCEPT_LANGUAGE"] = "es"
    assert "This field is required" in api.post("/decisions", {}).text
    client_of(estate.viewer).get(url("phases"), headers=SPANISH)
    assert translation.get_language() == "en"  # The Iceberg REST API may have this thread next.


def test_a_duration_is_stored_in_english_whoever_caused_it():
    now = timezone.now()
    with translation.override("es"):
        assert time_since(now - timedelta(hours=3), now) == "3 hours"


@pytest.mark.parametrize(
    ("language", "shown"),
    [
        ("en", "There is no port &#x27;&lt;b&gt;&#x27;."),
        ("es", "No existe el puerto &#x27;&lt;b&gt;&#x27;."),
    ],
)
def test_a_page_escapes_translated_prose_and_writes_numbers_alike(language, shown):
    page = Template("{% load humanize prose %}{{ text|prose }} {{ x }} {{ n|intcomma }}")
    text = _("There is no port {name!r}.").format(name="<b>")
    with translation.override(language):
        said = page.render(Context({"text": text, "x": 12.5, "n": 12345}))
    assert said == f"{shown} 12.5 12,345"
