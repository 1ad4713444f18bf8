"""Draws SVG charts: bars and lines with labelled axes, and small ones for a table's cell.

Across, a chart is measured in per cent, so it fills any screen and its text keeps its size.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, count, groupby, pairwise
from typing import TypeVar

from django.template.loader import render_to_string

from governance.admin.columns import DASH
from governance.rollout.port_status import Hour
from governance.templatetags.console import figure, size

T = TypeVar("T")

WIDTH, HEIGHT, MARGIN = 132, 32, 4
BAR_HEIGHT, PITCH = 22, 4
ROW_HEIGHT, PLOT_HEIGHT = 40, 110
MAX_POINTS = 40


@dataclass(frozen=True)
class Axis:
    """What the amounts are, and how one is written."""

    title: str
    written: Callable[[int], str] = figure

    def ticks(self, most: float) -> list[int]:
        """Round amounts from zero up to or past `most`: five at most, or three of bytes."""
        if self.written is size:
            steps, spans = (2**power for power in count()), 2
        else:
            steps, spans = (n * 10**power for power in count() for n in (1, 2, 5)), 4
        step = next(step for step in steps if step * spans >= most)
        return [step * n for n in range(spans + 1) if n < 2 or step * (n - 1) < most]


@dataclass(frozen=True)
class Bar:
    label: str
    # By the name of a part, which gives it its colour.
    parts: Mapping[str, float]
    says: str


def bars(
    rows: list[Bar], axis: Axis, legend: Mapping[str, object], ticks: Sequence[int] = ()
) -> str:
    """Draws a stacked bar for each row, or nothing if there is none."""
    if not rows:
        return ""
    ticks = ticks or axis.ticks(max(sum(row.parts.values()) for row in rows))

    def pieces(row: Bar) -> list[tuple[str, str, str]]:
        starts = accumulate(row.parts.values(), initial=0)
        return [
            (part, _share(start, ticks[-1]), _share(amount, ticks[-1]))
            for (part, amount), start in zip(row.parts.items(), starts, strict=False)
            if amount
        ]

    chart = {
        "axis": axis,
        "legend": legend.items(),
        "rows": [(row, ROW_HEIGHT * n, pieces(row)) for n, row in enumerate(rows)],
        "bottom": ROW_HEIGHT * len(rows),
        "ticks": [(_share(tick, ticks[-1]), axis.written(tick)) for tick in ticks],
    }
    return render_to_string("console/charts/bars.html", chart)


def lines(
    moments: Sequence[datetime],
    series: Mapping[str, Sequence[int | None]],
    axis: Axis,
    legend: Mapping[str, str],
) -> str:
    """Draws each series over time, broken where it was unknown. One point draws nothing."""
    known = {part: [n for n in levels if n is not None] for part, levels in series.items()}
    if not any(len(levels) > 1 for levels in known.values()):
        return ""
    ticks = axis.ticks(max(n for levels in known.values() for n in levels))
    span = moments[-1] - moments[0] or timedelta(seconds=1)

    def height(level: int) -> int:
        return PLOT_HEIGHT - round(PLOT_HEIGHT * level / ticks[-1])

    def line(part: str) -> dict[str, object]:
        spots = [
            None if level is None else (_share((at - moments[0]) / span, 1), height(level))
            for at, level in zip(moments, series[part], strict=True)
        ]
        return {
            "part": part,
            "name": legend[part],
            "spots": [spot for spot in spots if spot],
            "strokes": [pair for pair in pairwise(spots) if all(pair)],
            "first": axis.written(known[part][0]),
            "last": axis.written(known[part][-1]),
        }

    chart = {
        "axis": axis,
        "lines": [line(part) for part in series if known[part]],
        "ticks": [(height(tick), axis.written(tick)) for tick in ticks],
        "since": moments[0],
        "until": moments[-1],
        "when": "H:i:s" if span < timedelta(hours=1) else "j M H:i",
    }
    return render_to_string("console/charts/lines.html", chart)


def evenly(moments: Sequence[tuple[T, datetime]]) -> dict[T, datetime]:
    """Picks about `MAX_POINTS` of them, evenly in time. They are given oldest first."""
    if len(moments) <= MAX_POINTS:
        return dict(moments)
    end = moments[-1][1]
    slot = (end - moments[0][1]) / MAX_POINTS
    return dict({(end - at) // slot: (key, at) for key, at in moments}.values())


def _share(amount: float, whole: float) -> str:
    return f"{100 * amount / whole:.2f}%"


@dataclass(frozen=True)
class Sparkline:
    # SVG path data. The line breaks where the figure was unknown.
    line: str
    end: str


def draw(levels: Sequence[float | None], top: float) -> Sparkline | None:
    """Draws two or more levels on a scale from zero, so that a small change looks small."""
    if sum(level is not None for level in levels) < 2:
        return None
    step = (WIDTH - 2 * MARGIN) / (len(levels) - 1)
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
    if not (most := max(hour.samples for hour in hours)):
        return DASH

    def top(reads: int) -> int:
        """At least 2 pixels high, so that one read in a million still shows."""
        return BAR_HEIGHT - max(2, round(BAR_HEIGHT * reads / most))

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
