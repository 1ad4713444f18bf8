"""Charts have labelled axes, are drawn to scale, and show no trend that was not measured."""

import random
import re
from datetime import UTC, datetime, timedelta

from governance.admin.charts import Axis, Bar, bars, draw, lines
from governance.admin.pictures import canary_by_step, findings_over_time
from governance.models import Canary, Census, Port
from governance.templatetags.console import figure, size
from tests.admin.factories import MARKUP, client_of, says, url
from tests.support.legacy import census

DAYS = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days) for days in (0, 1, 2, 4)]


def over_time(*levels):
    return lines(DAYS[: len(levels)], {"bad": levels}, Axis("Faults"), {"bad": "Bad"})


def test_an_axis_starts_at_zero_and_just_covers_any_amount():
    chance = random.Random(0)
    for most in (0, 1, *(int(10 ** chance.uniform(0, 15)) for _ in range(500))):
        for written in (figure, size):
            ticks = Axis("", written).ticks(most)
            assert (ticks[0], 2 <= len(ticks) <= 5) == (0, True)
            assert ticks[-2] < max(most, 1) <= ticks[-1]


def test_one_point_is_not_a_trend():
    assert over_time(7) == over_time(None, 7, None) == ""
    assert draw([None, 7], 7) is None


def test_a_line_is_to_scale_in_time_and_breaks_where_nothing_was_measured():
    chart = over_time(4, 2, None, 0)
    assert re.findall(r'cx="(.+?)" cy="(\d+)"', chart) == [
        ("0.00%", "0"),
        ("25.00%", "55"),
        ("100.00%", "110"),
    ]
    assert chart.count("<line x1") == 1
    assert "Bad: from 4 to 0." in chart
    assert ">Faults</text>" in chart


def test_bars_are_stacked_to_scale_and_their_labels_stay_text():
    chart = bars([Bar(MARKUP, {"done": 10, "bad": 5}, "15")], Axis("Reads"), {})
    assert re.findall(r'x="([\d.]+)%" y="19" width="([\d.]+)%"', chart) == [
        ("0.00", "66.67"),
        ("66.67", "33.33"),
    ]
    assert "<img" not in chart


def test_a_canary_shows_each_steps_samples_and_the_steps_that_it_never_reached():
    samples = {"10": {"good": 100}, "50": {"good": 40, "errors": 2, "discrepancies": 1}}
    chart = canary_by_step(Canary(steps=[10, 50, 100], share=50, samples=samples))
    assert "At 10%: 100 good, 0 bad. At 50%: 40 good, 3 bad. At 100%: not reached." in chart


def test_findings_over_time_leave_out_a_census_that_could_not_read_everything(estate):
    census()
    assert findings_over_time() == ""
    estate.create()
    Port.objects.create(name="dark")
    second = census()
    assert "Serious: from 0 to 1." in findings_over_time()
    Census.objects.filter(id=second.id).update(state="partial", unknowns=[{"kinds": ["x"]}])
    assert findings_over_time() == ""


def test_ports_that_were_never_read_fill_no_table_with_unknown(estate):
    Port.objects.create(name="quiet")
    page = says(client_of(estate.viewer).get(url("ports")))
    assert "quiet" in page
    assert "unknown" not in page
    assert "Mismatches" not in page
