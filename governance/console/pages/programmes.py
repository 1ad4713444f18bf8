"""How far the measured programmes have come."""

from dataclasses import dataclass
from itertools import groupby

from django.http import HttpResponse
from django.utils.translation import gettext as _

from governance.console.frame import Request, render
from governance.programmes.progress import Point, progress
from governance.programmes.ratchets import latest_reports

WIDTH, HEIGHT, MARGIN = 132, 32, 4


@dataclass(frozen=True)
class Sparkline:
    # SVG path data. The line breaks where the figure was unknown.
    line: str
    end: str
    first: Point


def show(request: Request) -> HttpResponse:
    programmes = {
        programme: [(each, sparkline(each.trend)) for each in milestones]
        for programme, milestones in progress().items()
    }
    return render(
        request,
        "programmes",
        _("Programmes"),
        programmes=programmes,
        latest=next(
            (each.trend[-1] for rows in programmes.values() for each, line in rows if line), None
        ),
        reports=latest_reports(),
        address=request.build_absolute_uri("/").rstrip("/"),
    )


def sparkline(trend: list[Point]) -> Sparkline | None:
    """From zero, so that a small change looks small."""
    known = [(point, point.figure) for point in trend if point.figure]
    if not known:
        return None
    top = max(100 if figure.total else figure.level for _, figure in known) or 1
    step = (WIDTH - 2 * MARGIN) / max(len(trend) - 1, 1)
    spots = [
        point.figure
        and f"{WIDTH - MARGIN - step * (len(trend) - 1 - n):.1f} "
        f"{HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * point.figure.level / top:.1f}"
        for n, point in enumerate(trend)
    ]
    runs = ["L".join(map(str, run)) for measured, run in groupby(spots, bool) if measured]
    line = "".join(f"M{run}h0" for run in runs)
    return Sparkline(line, f"M{spots[-1]}h0" if spots[-1] else "", known[0][0])
