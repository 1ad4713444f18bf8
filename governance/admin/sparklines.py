"""A figure over time, as a small SVG line."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

WIDTH, HEIGHT, MARGIN = 132, 32, 4


@dataclass(frozen=True)
class Sparkline:
    # SVG path data. The line breaks where the figure was unknown.
    line: str
    end: str


def draw(levels: Sequence[float | None], top: float) -> Sparkline:
    """From zero, so that a small change looks small."""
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
