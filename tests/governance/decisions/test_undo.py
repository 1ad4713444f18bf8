"""An undo takes back what its own decision did, and only while that stands."""

import pytest

from governance.decisions.proposals import inverse_of
from governance.models import Dataset, Installation, Port, ReadFlag
from governance.refusals import Conflict
from tests.admin.factories import client_of, says, url
from tests.governance.decisions.scenarios import ROWS, routed
from tests.support.cleanup import finish
from tests.support.estate import sql
from tests.support.legacy import decide, mirror_of, undo


def test_an_old_step_forward_is_not_undone_by_another_step_forward(estate):
    Installation.objects.update(phase="P1")
    entered = decide(estate, "set-phase", phase="P2")
    for phase in ("P1", "P0"):
        decide(estate, "set-phase", phase=phase)

    page = client_of(estate.owner).get(url("decision", entered))

    assert "The phase was P2 after it, and is now P0" in says(page)
    assert url("undo", entered) not in page.text


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("set-read-flag", {"mode": "shadow"}, {"mode": "iceberg"}),
        ("set-write-flag", {"mode": "off"}, {"mode": "unset"}),
        ("set-role", {"person": "viewer", "role": "none"}, {"person": "viewer", "role": "owner"}),
    ],
)
def test_an_undo_does_not_take_back_a_later_change(estate, kind, first, second):
    earlier, later = decide(estate, kind, **first), decide(estate, kind, **second)

    with pytest.raises(Conflict, match="can no longer be undone"):
        inverse_of(earlier)

    undo(estate, later)
    assert undo(estate, earlier).state == "applied"


def test_one_that_would_change_nothing_is_advised_against_and_has_no_undo(estate):
    decide(estate, "set-read-flag", mode="shadow")

    again = decide(estate, "set-read-flag", mode="shadow")

    assert (again.preview["changes"], again.preview["recommendation"]) == ([], "reject")
    with pytest.raises(Conflict, match="left to take back"):
        inverse_of(again)


class TestPromotions:
    @pytest.fixture
    def ids(self, estate):
        return [mirror_of(estate, ROWS, name=name).id for name in "abc"]

    @pytest.mark.slow
    def test_the_undo_demotes_those_that_are_still_promoted(self, estate, ids):
        promotion = finish(decide(estate, "promote", objects=ids))
        finish(decide(estate, "demote", object=ids[1]))

        demotion = finish(undo(estate, promotion))

        assert demotion.params["objects"] == [str(ids[0]), str(ids[2])]
        assert not Dataset.objects.filter(storage_backend="iceberg").exists()
        finish(decide(estate, "promote", object=ids[0]))
        with pytest.raises(Conflict, match="undone already"):
            inverse_of(promotion)
        assert inverse_of(demotion).ids == [ids[2]]

    @pytest.mark.slow
    def test_one_that_failed_part_way_can_be_undone(self, estate, ids):
        promotion = decide(estate, "promote", objects=ids)
        sql("""UPDATE dataset_rows SET data = '{"id": "x"}' WHERE dataset_id = %s""", ids[1])

        assert inverse_of(finish(promotion, "failed")).ids == [ids[0]]


class TestPins:
    def flags(self, dataset):
        return dict(ReadFlag.objects.filter(dataset=dataset).values_list("port", "mode"))

    def test_unpinning_leaves_a_flag_that_was_set_since(self, estate):
        __, mirror = routed(estate)
        pin = decide(estate, "pin", object=mirror.id, substrate="postgres")
        decide(estate, "set-read-flag", object=mirror.id, port="lit", mode="shadow")

        undo(estate, pin)

        assert self.flags(mirror) == {"lit": "shadow"}

    def test_the_flag_of_a_canary_that_has_ended_does_not_return(self, estate):
        __, mirror = routed(estate)
        decide(estate, "port-mode", port="dark", steps=[100])
        pin = decide(estate, "pin", object=mirror.id, substrate="postgres")
        decide(estate, "stop-canary", port="dark")

        undo(estate, pin)

        assert self.flags(mirror) == {}


def test_a_port_does_not_return_to_the_column_before_p3(estate):
    routed(estate)
    Port.objects.update(column_share=100)
    removal = decide(estate, "remove-port", port="dark")
    decide(estate, "set-phase", phase="P2")

    restored = undo(estate, removal)

    assert Port.objects.get(name="dark").column_share == 0
    assert [each["action"] for each in restored.preview["changes"]] == ["add", "expose"]
