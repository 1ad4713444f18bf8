"""The demo from P0 to P5, to no open finding, and back, with each refusal met on the way.

Each journey starts where the last ended, so that the slow steps are taken once. The first needs
the untouched demo, so the file's name puts it before the others.
"""

import pytest

from tests.journeys.mending import Mending
from tests.journeys.way import Way

IN_MODE_ICEBERG = [
    "datasets.browse",
    "graph.explorer",
    "export.stream",
    "dataspace.preview",
    "sdk.rows",
]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def starting_at(phase, stack, visit):
    way = Way(stack, visit)
    assert way.phase() == phase, "The journey before this one has not run to its end."
    return way


def test_owners_take_the_demo_to_p5(demo_stack, visit):
    way = starting_at("P0", demo_stack, visit)
    way.overview_shows(postgres=112, iceberg=0, divergent=15, exposed=45, latent=75)
    way.dashboards_are_exposed()

    way.stamp_the_natives()
    way.go_back_to("P0")
    assert way.declared_iceberg() == 0
    way.after_the_census()
    way.enter("P1")
    way.overview_shows(postgres=98, iceberg=14, divergent=1, exposed=45, latent=75)
    way.settle_fighter_jets_and_observe()
    way.overview_shows(postgres=97, iceberg=15, divergent=0, exposed=45, latent=75)

    way.enter("P3")
    way.move_dashboards_in_the_browser()
    way.matrix_shows(exposed=30, latent=75)
    way.dashboards_get_the_real_rows()
    for port, exposed in {"models.manager": 15, "map.geo": 0}.items():
        way.move_by_api(port)
        way.matrix_shows(exposed=exposed, latent=75)
    way.move_by_api(*IN_MODE_ICEBERG)
    way.matrix_shows(exposed=0, latent=0)

    way.enter("P4")
    way.close_the_stuck_sync_and_finish()
    way.operator.follow("Phases").sees("This installation is at P5", "Promote these")
    way.matrix_shows(exposed=0, latent=0)
    way.an_engine_reads_with_the_snippet()


def test_the_console_alone_brings_the_demo_to_no_open_finding(demo_stack, visit):
    mend = Mending(starting_at("P5", demo_stack, visit))
    mend.the_registry()
    mend.dedicated_storage()
    mend.the_rows()
    mend.the_strays()
    mend.the_policies()
    mend.the_orphans()
    mend.accept_the_rest()
    mend.nothing_is_open()


def test_going_back_to_p2_exposes_the_natives_again(demo_stack, visit):
    way, natives = starting_at("P5", demo_stack, visit), 15 + 62 + 14
    exposed, latent = 3 * natives, 5 * natives
    way.go_back_to("P4")
    way.go_back_to("P3")
    way.matrix_shows(exposed=0, latent=0)
    way.go_back_to("P2", f"That exposes {exposed} pairs.")
    way.overview_shows(postgres=97, iceberg=natives, divergent=0, exposed=exposed, latent=latent)
    way.dashboards_are_exposed()
