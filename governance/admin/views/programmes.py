"""How far the measured programmes have come."""

from django.http import HttpResponse
from django.utils.translation import gettext as _

from governance.admin.charts import Sparkline, draw
from governance.admin.shortcuts import Request, render
from governance.census.milestones.programmes import latest_reports
from governance.census.milestones.progress import Point, progress


def show(request: Request) -> HttpResponse:
    programmes = {
        programme: [(each, sparkline(each.trend), _first(each.trend)) for each in milestones]
        for programme, milestones in progress().items()
    }
    measured = (each.trend[-1] for rows in programmes.values() for each, _line, at in rows if at)
    context = {"programmes": programmes, "latest": next(measured, None)}
    return render(request, "programmes", _("Programmes"), **context, reports=latest_reports())


def sparkline(trend: list[Point]) -> Sparkline | None:
    known = [point.figure for point in trend if point.figure]
    if not known:
        return None
    top = max(100 if figure.total else figure.level for figure in known)
    return draw([point.figure.level if point.figure else None for point in trend], top)


def _first(trend: list[Point]) -> Point | None:
    return next((point for point in trend if point.figure), None)
