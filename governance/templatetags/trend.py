"""A port's last day, as one bar an hour."""

from typing import Any

from django import template

from governance.rollout.port_status import Hour

register = template.Library()

HEIGHT, PITCH = 22, 4


@register.inclusion_tag("console/ports/_trend.html")
def trend(hours: list[Hour]) -> dict[str, Any]:
    most = max(hour.samples for hour in hours)

    def top(count: int) -> int:
        """One read in a million still shows."""
        return HEIGHT - max(2, round(HEIGHT * count / most))

    return {
        "width": PITCH * len(hours),
        "height": HEIGHT,
        "samples": sum(hour.samples for hour in hours),
        "faults": sum(hour.faults for hour in hours),
        "bars": [
            {"hour": hour, "x": PITCH * n, "top": top(hour.samples), "bad": top(hour.faults)}
            for n, hour in enumerate(hours)
            if hour.samples
        ],
    }
