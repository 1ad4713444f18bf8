"""Markup wherever a name can be given. The furniture has it in the rest."""

from dataclasses import replace

import pytest

from governance.access.grants import grant
from governance.census.milestones.progress import report_ratchets
from governance.datasets.commits import table_of
from governance.datasets.drops import drop_object
from governance.models import Finding, Privilege
from governance.ratchet.places import Ratchet
from governance.sql.statements import quoted
from storage.catalog import TableChange, TableRef, open_catalog_as_admin
from storage.objects import open_store
from storage.rows.shape import Shape
from storage.tables.table import table_definition
from tests.admin.factories import HTMX, MARKUP, client_of, url
from tests.support.demo import take_census

# It would leave a quoted attribute, too.
NAME = f"""'">{MARKUP}"""
SHAPE = Shape.parse([{"name": NAME, "type": "string", "required": True, "doc": NAME}], [NAME])


@pytest.mark.slow
def test_names_from_every_plane_stay_text(estate, furnished):
    owner, catalog, store = estate.owner, open_catalog_as_admin(), open_store()
    grant(owner, Privilege, estate.east, actor=owner)
    table = estate.create(NAME, shape=SHAPE, producer=NAME, sources=(furnished.dataset.id,))
    estate.append(table, [{NAME: NAME}])
    select = f"SELECT {quoted(NAME)} FROM {quoted(NAME)}"
    view = estate.create(f"{NAME}v", kind="view", shape=None, view_definition=select)
    drop_object(estate.create(f"{NAME}d").id, purge=False, actor=owner)
    loaded = table_of(table)
    updates = [
        {"action": "set-properties", "updates": {NAME: NAME}},
        {
            "action": "set-snapshot-ref",
            "ref-name": NAME,
            "type": "tag",
            "snapshot-id": loaded.snapshot_id,
        },
    ]
    catalog.commit([TableChange(loaded.loaded.ref, [], updates)])
    stray = TableRef(catalog.create_warehouse(NAME, "elsewhere/").id, (NAME,), NAME)
    catalog.create_table(stray, table_definition(SHAPE, {}))
    store.put(store.location(NAME), b"loose")
    report_ratchets(NAME, holds=True, files=1, counts=dict.fromkeys(Ratchet, 1), actor=owner)
    census = take_census()

    client, findings = client_of(owner), Finding.objects.all()
    ran = client.post(url("sql"), {"schema": table.schema_id, "sql": select}, headers=HTMX)
    addresses = {
        address
        for dataset in (table, view)
        for _name, address in replace(furnished, dataset=dataset, census=census).addresses()
    }
    addresses |= {url("finding", each) for each in findings}
    addresses |= {f"{url('fix-preview')}?finding={each.id}" for each in findings}
    addresses |= {f"{url('fix')}?{'&'.join(f'finding={each.id}' for each in findings)}"}
    addresses |= {f"{url('sql-tables')}?schema={table.schema_id}", f"{url('storage')}?level=table"}
    pages = {address: client.get(address).text for address in addresses} | {"answer": ran.text}

    assert [address for address, page in pages.items() if MARKUP in page] == []
    showing = {address for address, page in pages.items() if "&quot;&gt;&lt;img" in page}
    tabs = {url("dataset-section", table, tab) for tab in ("rows", "iceberg", "lineage")}
    names = ("drift", "drops", "programmes", "sql-history", "audit")
    assert showing >= {"answer", url("dataset", view), *tabs, *map(url, names)}
