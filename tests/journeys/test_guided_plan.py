"""An owner on a phone, who presses only what the overview and the pages after it show."""

import pytest
from playwright.sync_api import expect

from tests.support.rest import RestClient

PHONE = {"width": 375, "height": 667}
WORDS = {
    "en": {
        "problem": "3 ports cannot read 15 datasets",
        "see": "See the plan",
        "answer": "Add the 2 missing rows",
        "propose": "Propose the ticked goals",
        "waits": "The plan waits for second-owner",
        "review": "Review the plan",
        "approve": "Approve and apply",
        "done": "The plan is done",
        "back": "Back to the overview",
        "exposed": "Exposed pairs",
    },
    "es": {
        "problem": "3 puertos no pueden leer 15 datasets",
        "see": "Ver el plan",
        "answer": "Añadir a Iceberg las 2 filas",
        "propose": "Proponer los objetivos marcados",
        "waits": "El plan espera a second-owner",
        "review": "Revisar el plan",
        "approve": "Aprobar y aplicar",
        "done": "El plan ha terminado",
        "back": "Volver al panorama",
        "exposed": "Pares expuestos",
    },
}


def fits(visitor):
    return visitor.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("language", WORDS)
def test_one_approval_takes_the_demo_to_p3_with_no_exposed_pair_and_no_drift(
    demo_stack, visit, language
):
    words = WORDS[language]
    owner, second = (visit(demo_stack, name, viewport=PHONE) for name in ("owner", "second-owner"))
    for each in (owner, second):
        each.context.set_extra_http_headers({"Accept-Language": language})

    owner.open("/")
    expect(owner.page.get_by_role("link", name=words["see"], exact=True)).to_be_in_viewport(ratio=1)
    expect(owner.page.get_by_text(words["problem"])).to_be_in_viewport(ratio=1)
    assert fits(owner)
    owner.follow(words["see"]).press(words["propose"])
    expect(owner.page.get_by_label(words["answer"])).to_be_in_viewport()  # It has to be answered.
    owner.page.get_by_label(words["answer"]).check()
    assert fits(owner)
    owner.press(words["propose"]).sees(words["waits"])
    expect(owner.button(words["approve"])).to_have_count(0)

    second.open("/").follow(words["review"])
    assert fits(second)
    second.press(words["approve"])
    for step in owner.page.locator("#steps .steps > li").all():  # Each may take its time.
        expect(step).to_have_class("good")
    owner.sees(words["done"]).follow(words["back"]).counts({words["exposed"]: 0})

    api = RestClient.of(demo_stack, "owner")
    assert api("/phases")["current"] == "P3"
    for kind in ("exposed-pair", "prefix-drift", "ungranted-warehouse", "stranded-rows"):
        assert api(f"/findings?state=open&kind={kind}")["count"] == 0
    [plan] = api("/plans")["results"]
    decisions = {each["id"] for each in api("/decisions")["results"]}
    assert decisions == {plan["id"], *(step["decision"] for step in plan["steps"])}


@pytest.mark.exhaustive
def test_ports_fits_a_phone_and_keeps_its_place_when_it_refreshes(demo_stack, visit):
    owner = visit(demo_stack, "owner", viewport=PHONE).open("/ports/")
    assert fits(owner)
    assert owner.page.locator(".scrolls").evaluate("box => box.scrollWidth == box.clientWidth")
    owner.page.evaluate("scrollTo(0, 600); document.querySelector('#ports table').id = 'old'")
    expect(owner.page.locator("#old")).to_have_count(0)
    assert owner.page.evaluate("scrollY") == 600
