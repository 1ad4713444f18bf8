"""Each phase, with its guards and its way back."""

from governance.rollout.phases.accept import AcceptIceberg
from governance.rollout.phases.observe import ObserveRoutes
from governance.rollout.phases.retire import MirrorsOnly, StopFabricating
from governance.rollout.phases.rule import ColumnRules
from governance.rollout.phases.stage import Stage
from governance.rollout.phases.stamp import StampNatives

STAGES: dict[str, Stage] = {
    stage.phase: stage()
    for stage in (
        AcceptIceberg,
        StampNatives,
        ObserveRoutes,
        ColumnRules,
        StopFabricating,
        MirrorsOnly,
    )
}
