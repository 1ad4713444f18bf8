import pytest

from governance.models import Port, ReadFlag
from tests.support.estate import sql
from tests.support.legacy import census, legacy_native

A, B, C = ({"id": n, "tail": tail} for n, tail in enumerate("abc"))


@pytest.fixture
def ailing(estate, settings):
    """At P0: west has drifted, `dark` reads neither native, and `jets` has a stranded row."""
    settings.CANARY_SAMPLES = 2
    Port.objects.bulk_create([Port(name="dark"), Port(name="lit")])
    ReadFlag.objects.create(port="lit", mode="iceberg")
    legacy_native(estate, [A], [], name="flights")
    jets = legacy_native(estate, [A], [A, B], name="jets")
    sql("UPDATE tenant_warehouses SET key_prefix = 'old/' WHERE workspace_id = %s", estate.west.id)
    census()
    return jets
