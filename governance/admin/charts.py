"""Small SVG charts: a figure over time as a line, and a port's last day as bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from django.template.loader import render_to_string

from governance.rollout.port_status import Hour

WIDTH, HEIGHT, MARGIN = 132, 32, 4
BAR_HEIGHT, PITCH = 22, 4


@dataclass(frozen=True)
class Sparkline:
    # SVG path data. The line breaks where the figure was unknown.
    line: str
    end: str


def draw(levels: Sequence[float | None], top: float) -> Sparkline:
    """Draws the levels on a scale from zero, so that a small change looks small."""
    step = (WIDTH - 2 * MARGIN) / max(len(levels) - 1, 1)
    spots = [
        ""
        if level is None
        else f"{WIDTH - MARGIN - step * (len(levels) - 1 - n):.1f} "
        f"{HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * level / (top or 1):.1f}"
        for n, level in enumerate(levels)
    ]
    runs = ["L".join(run) for measured, run in groupby(spots, bool) if measured]
    return Sparkline("".join(f"M{run}h0" for run in runs), f"M{spots[-1]}h0" if spots[-1] else "")


def hourly_bars(hours: list[Hour]) -> str:
    most = max(hour.samples for hour in hours)

    def top(count: int) -> int:
        """At least 2 pixels high, so that one read in a million still shows."""
        return BAR_HEIGHT - max(2, round(BAR_HEIGHT * count / most))

    chart = {
        "width": PITCH * len(hours),
        "height": BAR_HEIGHT,
        "samples": sum(hour.samples for hour in hours),
        "bad": sum(hour.faults for hour in hours),
        "bars": [
            {"hour": hour, "x": PITCH * n, "top": top(hour.samples), "bad": top(hour.faults)}
            for n, hour in enumerate(hours)
            if hour.samples
        ],
    }
    return render_to_string("console/ports/_trend.html", chart)
