"""The demo from P0 to P5, to no open finding, and back, with each refusal met on the way.

Each journey has a stack of its own, so they run in any order.
"""

from uuid import UUID

import pytest

from tests.journeys.migration_steps import IN_MODE_ICEBERG, MigrationSteps
from tests.journeys.repair_steps import RepairSteps
from tests.support.rest import RestClient

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(1200)]


def starting_at(phase, stack, visit):
    steps = MigrationSteps(stack, visit)
    assert steps.phase() == phase
    return steps


def test_owners_take_the_demo_to_p5(demo_stack, visit):
    steps = starting_at("P0", demo_stack, visit)
    steps.overview_shows(postgres=112, iceberg=0, divergent=15, exposed=45, latent=75)
    steps.dashboards_are_exposed()

    steps.stamp_the_natives()
    steps.go_back_to("P0")
    assert steps.declared_iceberg() == 0
    steps.after_the_census()
    steps.enter("P1")
    steps.overview_shows(postgres=98, iceberg=14, divergent=1, exposed=45, latent=75)
    steps.settle_fighter_jets_and_observe()
    steps.overview_shows(postgres=97, iceberg=15, divergent=0, exposed=45, latent=75)

    steps.enter("P3")
    steps.move_dashboards_in_the_browser()
    steps.matrix_shows(exposed=30, latent=75)
    steps.dashboards_get_the_real_rows()
    for port, exposed in {"models.manager": 15, "map.geo": 0}.items():
        steps.move_by_api(port)
        steps.matrix_shows(exposed=exposed, latent=75)
    steps.move_by_api(*IN_MODE_ICEBERG)
    steps.matrix_shows(exposed=0, latent=0)

    steps.enter("P4")
    steps.close_the_stuck_sync_and_finish()
    steps.operator.follow("Phases").sees("This installation is at P5", "Promote these")
    steps.matrix_shows(exposed=0, latent=0)
    steps.an_engine_reads_with_the_snippet()


def test_the_console_alone_brings_the_demo_to_no_open_finding(stack_at_p5, visit):
    repairs = RepairSteps(starting_at("P5", stack_at_p5, visit))
    repairs.the_registry()
    repairs.dedicated_storage()
    repairs.the_rows()
    repairs.the_strays()
    repairs.the_policies()
    repairs.the_orphans()
    repairs.accept_the_rest()
    repairs.nothing_is_open()


def adopt_the_strays(stack):
    """Makes natives that were born after the migration: 62 unlinked and 14 misplaced tables."""
    owner, operator = RestClient.of(stack, "owner"), RestClient.of(stack, "operator")
    for slug in ("aerodata", "borealis"):
        abandoned = f"carbon-test-w-{UUID(owner(f'/tenants/{slug}')['id']).hex}"
        owner.decide(operator, "repair-registry", workspace=slug)
        owner.decide(operator, "adopt-table", workspace=slug, warehouse=abandoned)
    owner.decide(operator, "adopt-table", workspace="aerodata", warehouse="lakehouse")


def test_going_back_to_p2_exposes_the_natives_again(stack_at_p5, visit):
    adopt_the_strays(stack_at_p5)
    steps, natives = starting_at("P5", stack_at_p5, visit), 15 + 62 + 14
    exposed, latent = 3 * natives, 5 * natives
    steps.go_back_to("P4")
    steps.go_back_to("P3")
    steps.matrix_shows(exposed=0, latent=0)
    steps.go_back_to("P2", f"That exposes {exposed} pairs.")
    steps.overview_shows(postgres=97, iceberg=natives, divergent=0, exposed=exposed, latent=latent)
    steps.dashboards_are_exposed()
