import pytest

from governance.refusals import OutOfTenant
from governance.vending.belt import AccessTarget, Bounds, scope_within_bounds
from tests.support.credentials import READ
from tests.support.estate import sql


@pytest.mark.parametrize(
    ("dedicated", "registry", "catalog", "prefixes"),
    [
        (True, "own/", "own/", ("own/",)),
        (True, "stale", "own/", ("stale/",)),
        (True, "/", "own/", ()),
        (False, "own", "own/", ("shared/", "own/")),
        (False, "stale/", "own/", ("shared/",)),
        (False, "own/", None, ("shared/",)),
        (False, None, None, ("shared/",)),
    ],
)
def test_bounds_follow_from_the_registry_and_its_drift(dedicated, registry, catalog, prefixes):
    assert Bounds("lake", dedicated, registry, "shared/", catalog).prefixes == prefixes


def test_only_what_lies_strictly_below_a_bound_is_admitted():
    bounds = Bounds("lake", True, "own")
    assert bounds.admit("s3://lake/own/t")
    for place in (
        "lake/own",
        "lake/own/",
        "lake/own2/t",
        "lake/own/../t",
        "pond/own/t",
        "lake",
        "",
    ):
        assert not bounds.admit(f"s3://{place}"), place


def test_tables_stay_readable_through_a_relocation_but_not_an_early_dedication(estate):
    def admitted():
        names = set()
        for table in tables:
            try:
                scope_within_bounds(AccessTarget(estate.east.id, table.binding.location), READ)
            except OutOfTenant:
                continue
            names.add(table.name)
        return names

    tables = [
        estate.create("own"),
        estate.create("foreign", workspace="west", actor=estate.west_app),
    ]
    sql("UPDATE tenant_warehouses SET dedicated_storage = false")
    tables.append(estate.create("shared"))
    assert admitted() == {"own", "shared"}

    sql("UPDATE tenant_warehouses SET dedicated_storage = true")
    assert admitted() == {"own"}

    # A registry that has drifted onto a wider prefix opens nothing.
    sql("UPDATE tenant_warehouses SET dedicated_storage = false, key_prefix = 'prod/'")
    assert admitted() == {"shared"}

    sql("DELETE FROM tenant_warehouses")
    assert admitted() == {"shared"}
