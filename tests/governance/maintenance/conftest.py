import pytest

from governance.decisions.approval import approve
from governance.models import TenantWarehouse
from governance.refusals import GuardFailed
from tests.support import legacy


@pytest.fixture
def sharing(estate):
    """The tenant east keeps its bytes in the shared warehouse."""
    TenantWarehouse.objects.filter(workspace=estate.east).update(dedicated_storage=False)
    return estate


@pytest.fixture
def carry_out(queue):
    """Decides, lets the worker's part run, and gives the decision as it ended."""

    def carry_out(estate, kind, *, ends="applied", **params):
        is_undo = not isinstance(kind, str)
        decision = legacy.undo(estate, kind) if is_undo else legacy.decide(estate, kind, **params)
        queue.drain()
        decision.refresh_from_db()
        assert decision.state == ends, decision.note
        return decision

    return carry_out


@pytest.fixture
def refused():
    """The obstacles of each guard that fails, by its name, once approval has been refused."""

    def refused(estate, kind, **params):
        decision = legacy.proposal(estate, kind, **params)
        with pytest.raises(GuardFailed):
            approve(decision, actor=estate.owner)
        return {each["name"]: each["obstacles"] for each in decision.guards if not each["passed"]}

    return refused
