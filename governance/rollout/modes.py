"""The flags that a mode canary sets and unsets. It never touches a native's route."""

from django.db.models import QuerySet

from governance.census.planes import Planes
from governance.door.routing import percentile
from governance.models import Dataset, MovedMirror, ReadFlag, ReadMode


def movable(port: str, planes: Planes) -> list[Dataset]:
    """The mirrors that follow the port's mode: one with a flag of its own stays where it is."""
    flagged = {dataset for dataset, flagged_port in planes.flags if flagged_port in (port, None)}
    return [mirror for mirror in planes.mirrors if mirror.id not in flagged]


def move(port: str, share: int) -> None:
    joining = [each for each in movable(port, Planes()) if percentile(port, each.id) < share]
    MovedMirror.objects.bulk_create(
        (MovedMirror(port=port, dataset=each) for each in joining), ignore_conflicts=True
    )
    ReadFlag.objects.bulk_create(
        ReadFlag(port=port, dataset=each, mode=ReadMode.ICEBERG) for each in joining
    )


def move_back(port: str) -> None:
    """A member that has been promoted since keeps its flag: PostgreSQL would now be wrong."""
    moved = Dataset.objects.filter(id__in=_moved(port).values("dataset"))
    list(moved.select_for_update().order_by("id").values("id"))  # No promotion meanwhile.
    mirrors = [each.id for each in moved.with_seal() if not each.native]
    ReadFlag.objects.filter(port=port, dataset__in=mirrors).delete()
    _moved(port).delete()


def settle(port: str, mode: ReadMode) -> None:
    """One flag for the port takes the place of those for its members."""
    ReadFlag.objects.update_or_create(port=port, dataset=None, defaults={"mode": mode})
    ReadFlag.objects.filter(port=port, dataset__in=_moved(port).values("dataset")).delete()
    _moved(port).delete()


def _moved(port: str) -> QuerySet[MovedMirror]:
    return MovedMirror.objects.filter(port=port)
