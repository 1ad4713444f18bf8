from datetime import timedelta
from threading import Thread
from uuid import uuid4
from wsgiref.simple_server import make_server

import pytest
from django.db import connections
from django.utils import timezone

from carbon.wsgi import application
from governance.access.tokens import issue_token
from governance.admin.views.programmes import sparkline
from governance.census.milestones import progress
from governance.census.milestones.programmes import Figure
from governance.models import (
    Dataset,
    Finding,
    Installation,
    Measurement,
    Port,
    ProjectFile,
    Provenance,
    RatchetReport,
)
from governance.ratchet.command import main
from tests.admin.factories import client_of
from tests.support.estate import refusal, sql
from tests.support.legacy import census


def milestones(api):
    programmes = api.get("/programmes").json()["programmes"]
    return {each["key"]: each for programme in programmes for each in programme["milestones"]}


def figures(api):
    return {
        key: each["figure"] and tuple(each["figure"].values())
        for key, each in milestones(api).items()
    }


def report(api, repository="app", *, holds=True, births=0, rows=0):
    counts = {"births": births, "rows": rows, "perimeter": 0}
    body = {"repository": repository, "holds": holds, "files": 9, "counts": counts}
    return api.post("/ratchet-reports", body)


def smuggle(estate, name, created_at="2001-01-01"):
    [(dataset_id,)] = sql(
        "INSERT INTO datasets (id, project_id, name, created_at) "
        "VALUES (%s, %s, %s, %s) RETURNING id",
        *(uuid4(), estate.east.projects.get().id, name, created_at),
    )
    return dataset_id


def test_the_demo_is_inherited_and_what_nobody_measured_is_unknown(demo):
    assert not Finding.objects.filter(kind="ungoverned-birth").exists()
    measured = {key: figure for key, figure in figures(demo.api("viewer")).items() if figure}
    assert measured == {
        "births-in-database": (0, None),
        "with-provenance": (0, 123),
        "reachable-by-rest": (111, 112),
        "engines-behind-door": (0, 2),
    }


def test_a_backdated_birth_round_the_gate_is_found_until_it_is_gone(estate):
    api = estate.api(estate.viewer)
    assert {each["unknown_because"] for each in milestones(api).values()} == {
        "No census has run yet."
    }
    estate.create("governed")
    smuggled = smuggle(estate, "smuggled")
    assert census().counts["ungoverned-birth"] == 1
    finding = Finding.objects.get(kind="ungoverned-birth", dataset=smuggled, state="open")
    sql("DELETE FROM datasets WHERE id = %s", smuggled)
    census()
    finding.refresh_from_db()
    births = milestones(api)["births-in-database"]
    assert (finding.state, births["state"]) == ("closed", "done")
    assert [point["figure"]["value"] for point in births["trend"]] == [1, 0]


def test_tier_provenance_and_ports_are_measured_from_the_estate(estate):
    gold = estate.create("gold_flights")
    derived = Provenance("split", (gold.id,)).as_metadata()
    kept, lost = smuggle(estate, "kept"), smuggle(estate, "lost")
    smuggle(estate, "unrecorded")
    Dataset.objects.filter(id=kept).update(metadata=derived, tier="gold")
    satellite = ProjectFile.objects.create(
        project=gold.project, kind="dataset", name="lost", metadata=derived
    )
    Dataset.objects.filter(id=lost).update(file=satellite)
    Port.objects.bulk_create([Port(name="used", column_share=100), Port(name="idle")])
    Installation.objects.update(phase="P2")
    estate.read(gold, "used")
    progress.measure()
    measured = figures(estate.api(estate.viewer))
    assert measured["tier-kept"] == measured["ports-through-door"] == (1, 2)
    assert measured["provenance-in-dataset"] == (1, 2)
    assert measured["with-provenance"] == (2, 4)
    assert measured["reachable-by-rest"] == (1, 4)


def test_each_repository_counts_by_its_latest_report_while_that_is_fresh(estate):
    api = estate.api(estate.operator)
    report(api, births=5, rows=7)
    report(api, "<i>jobs", births=1, holds=False)
    assert report(api, births=2).status_code == 201
    assert [each["figure"]["value"] for each in milestones(api)["births-in-code"]["trend"]] == [
        5,
        6,
        3,
    ]
    assert (figures(api)["ratchet-in-place"], figures(api)["one-door"]) == ((1, 2), (0, None))
    page = client_of(estate.viewer).get("/programmes/").text
    assert "&lt;i&gt;jobs" in page
    assert 'd="M4.0 8.0L66.0 4.0L128.0 16.0h0"' in page

    RatchetReport.objects.update(at=timezone.now() - timedelta(days=31))
    progress.measure()
    assert milestones(api)["births-in-code"]["state"] == "unknown"


def test_only_an_operator_reports_and_only_a_role_reads(estate):
    assert refusal(report(estate.api(estate.viewer))) == (403, "forbidden")
    assert refusal(estate.api().get("/programmes")) == (403, "forbidden")
    for bad in ({"births": -1}, {"rows": 2**40}, {"repository": ""}):
        assert refusal(report(estate.api(estate.operator), **bad)) == (400, "invalid")
    assert not Measurement.objects.exists()


def test_a_trend_keeps_the_latest_and_the_last_of_each_day(estate):
    noon = timezone.now().replace(hour=12)
    Measurement.objects.bulk_create(
        Measurement(at=noon - timedelta(days=day, minutes=n), figures={"one-door": [day + n, None]})
        for day in range(3)
        for n in range(12)
    )
    trend = milestones(estate.api(estate.viewer))["one-door"]["trend"]
    assert [point["figure"]["value"] for point in trend] == [2, 1, *range(9, -1, -1)]


def test_a_sparkline_breaks_where_the_figure_was_unknown():
    trend = [progress.Point(timezone.now(), each) for each in (Figure(0, 4), None, Figure(2, 4))]
    assert sparkline(trend).line == "M4.0 28.0h0M128.0 16.0h0"
    assert sparkline(trend[1:2]) is None


@pytest.fixture
def served():
    """The real application, on a loopback port."""
    server = make_server("127.0.0.1", 0, application)
    thread = Thread(target=lambda: (server.serve_forever(0.05), connections.close_all()))
    thread.start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    thread.join()
    server.server_close()


def test_the_command_uploads_its_counts(estate, served, tmp_path, monkeypatch, capsys):
    (tmp_path / "a.sql").write_text("INSERT INTO datasets VALUES (1);")
    assert main(["init", str(tmp_path)]) == 0
    check = ["check", str(tmp_path), "--upload", served]
    for token, cause in (("", "CARBON_TOKEN"), ("wrong-secret", "refused with 401")):
        monkeypatch.setenv("CARBON_TOKEN", token)
        assert main(check) == 2
        said = capsys.readouterr().err
        assert cause in said
        assert "wrong-secret" not in said
    monkeypatch.setenv("CARBON_TOKEN", issue_token(estate.operator, "ci", actor=estate.operator))
    (tmp_path / "b.sql").write_text("TABLE dataset_rows;")
    assert main(check) == 1
    sent = RatchetReport.objects.get()
    assert (sent.repository, sent.holds, sent.files) == (tmp_path.name, False, 2)
    assert sent.counts == {"births": 1, "rows": 1, "perimeter": 0}
