"""The ports that an attached estate's mapping names."""

from governance.estate.attach.mapping import Mapping
from governance.models import Canary, Decision, MovedMirror, Port


def is_write_port(name: str) -> bool:
    """Whether it is a write port: one with write flags, but no route, canary or `Port` row."""
    return name in Mapping.attached().write_ports


def follow(mapping: Mapping, earlier: Mapping | None) -> list[str]:
    """Adds and removes ports to match the mapping, but overrules no decision.

    Returns the ports that it no longer lists, and that stay because a canary has moved them.
    """
    applied = Decision.objects.filter(state=Decision.State.APPLIED)
    added = set(applied.filter(kind="add-port").values_list("params__name", flat=True))
    removed = set(applied.filter(kind="remove-port").values_list("params__port", flat=True))
    wanted = set(mapping.ports) - (removed & set(earlier.ports if earlier else ()))
    Port.objects.bulk_create([Port(name=name) for name in sorted(wanted)], ignore_conflicts=True)

    unlisted = Port.objects.exclude(name__in={*mapping.ports, *added})
    running = Canary.objects.filter(state=Canary.State.RUNNING)
    unmoved = unlisted.filter(column_share=0).exclude(name__in=running.values("port"))
    unmoved.exclude(name__in=MovedMirror.objects.values("port")).delete()
    return sorted(unlisted.values_list("name", flat=True))
