from datetime import timedelta

from django.utils import timezone

from governance.admin.findings import aligned
from governance.models import Census, Finding, Installation
from governance.templatetags.terms import explained
from tests.admin.factories import HTMX, MARKUP, client_of, says, url
from tests.support.demo import take_census


def test_before_any_census_findings_are_unknown_and_not_zero(estate):
    estate.create()
    page = client_of(estate.owner).get("/")
    assert 'Open findings</dt><dd><span class="unknown">' in page.text
    assert page.context["clear"] == []


def test_a_partial_census_says_what_it_could_not_read(estate, furnished, store_outage):
    client = client_of(furnished.principal)
    with store_outage():
        census = take_census()
        comparison = client.get(url("comparison", furnished.dataset), headers=HTMX)
    assert (comparison.status_code, "data-problem" in comparison.text) == (503, True)
    overview = client.get("/")
    assert "The latest census was partial" in overview.text
    unmeasured = {tally.check.kind for tally in overview.context["troubles"] if not tally.measured}
    assert {"stranded-rows", "leftover-rows", "orphan-object"} <= unmeasured
    assert "prefix-drift" not in unmeasured
    assert "<td>bucket</td>" in client.get(url("census", census)).text


def test_a_failed_and_an_overdue_census_are_on_the_overview(estate):
    take_census()
    client = client_of(estate.viewer)
    assert "overdue" not in client.get("/").text
    Census.objects.update(state="failed", finished_at=timezone.now() - timedelta(1))
    page = client.get("/").text
    assert "The latest census failed" in page
    assert "A census is overdue" in page


def test_progress_is_polled_until_the_census_ends(estate, queue):
    client = client_of(estate.operator)
    assert "every 1s" in client.post(url("run-census"), headers=HTMX).text
    queue.drain()
    assert client.get(url("census-progress"), headers=HTMX)["HX-Refresh"] == "true"


def test_a_finished_installation_is_shown_no_migration(estate):
    estate.create()
    Installation.objects.update(phase="P5")
    client = client_of(estate.owner)
    assert "All phases" not in client.get("/").text
    assert "There is no migration work to do" in client.get(url("phases")).text


def test_an_accepted_finding_leaves_the_list_until_that_is_withdrawn(estate, furnished):
    client, finding = client_of(estate.owner), furnished.finding

    def listed(**filters):
        return finding in client.get(url("findings"), filters).context["cl"].result_list

    past = client.post(url("accept", finding), {"reason": "Known", "until": "2020-01-01"})
    assert list(past.context["form"].errors) == ["until"]
    until = f"{timezone.now() + timedelta(3):%Y-%m-%d}"
    page = client.post(url("accept", finding), {"reason": "Known", "until": until}, follow=True)
    assert f"Accepted by owner until {until}: Known" in says(page)
    assert (listed(), listed(state=""), listed(state="accepted")) == (False, True, True)
    client.post(url("withdraw", finding))
    assert (listed(), listed(tenant="east"), listed(tenant="west")) == (True, True, False)


def test_drift_is_marked_on_its_finding_and_on_the_drift_page(estate, furnished):
    client = client_of(estate.viewer)
    finding = client.get(url("finding", Finding.objects.get(kind="prefix-drift"))).text
    for page in (finding, client.get(url("drift")).text):
        assert page.count("<mark>") == 2
        assert MARKUP not in page


def test_a_plane_that_says_nothing_does_not_differ_but_one_that_says_null_does():
    facts = aligned({"index": {"a": 1, "b": None, "c": 1}, "catalog": {"b": "x", "c": 1}})
    assert {fact.name: fact.differs for fact in facts} == {"a": False, "b": True, "c": False}


def test_a_term_is_explained_once_and_the_rest_stays_text():
    text = explained("Natives & a native <b>export</b> of mirror-mismatch")
    assert text.count('class="term"') == 1
    assert text.endswith(" &amp; a native &lt;b&gt;export&lt;/b&gt; of mirror-mismatch")
