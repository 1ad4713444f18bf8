"""What a bound principal reads and writes through the door, as its table changes."""

import base64
import json
import re

import pytest

from governance.access.grants import grant
from governance.access.principals import change_principal, create_principal
from governance.access.restrictions import restriction_on
from governance.datasets.commits import table_of
from governance.datasets.policies import set_policy
from governance.decisions.approval import carry_out
from governance.door.v1 import open_dataset, to_records
from governance.models import Dataset
from governance.refusals import Conflict, CursorExpired, PolicyBound, StoredMisfit
from storage.catalog import TableChange, open_catalog_as_admin
from storage.rows.shape import current_schema
from tests.admin.factories import client_of, says, url
from tests.governance.decisions.scenarios import stray
from tests.governance.iceberg_rest.engine import Engine, ok
from tests.governance.policies.people import (
    ROWS,
    SHAPE,
    SUBSTRATES,
    alter,
    people,
    protect,
    reader,
    seen,
    tag,
)
from tests.support.estate import refusal, sql
from tests.support.legacy import decide, undo

EU = "region = 'EU'"


def column(principal, table, name):
    return [row[name] for row in seen(principal, table)]


def test_a_policy_binds_an_owner_and_spares_an_active_groups_members(estate):
    table, analyst = people(estate), reader(estate)
    group = create_principal("hr", "group", actor=estate.owner)
    change_principal(analyst, groups=[group], actor=estate.owner)
    grant(estate.owner, ["TABLE_READ_DATA"], table, actor=estate.owner)
    protect(estate, dataset=table, column="ssn", mask="last4", filter=EU, exempt=[group])

    assert column(estate.owner, table, "ssn") == ["****0001", "****0003"]
    assert seen(analyst, table) == ROWS
    change_principal(group, is_active=False, actor=estate.owner)
    assert column(analyst, table, "ssn") == ["****0001", "****0003"]


def test_a_tags_policy_reaches_down_from_a_schema_and_stays_in_its_tenant(estate):
    table, analyst = people(estate), reader(estate)
    other = estate.create("other", workspace="west", actor=estate.west_app)
    tag(estate, table.schema, "hr")
    tag(estate, other, "hr")
    protect(estate, tag="hr", mask="year")

    # A mask gives null in each column that it does not fit.
    assert seen(analyst, table)[0] == dict.fromkeys(ROWS[0]) | {"born": "1981-01-01"}
    assert open_dataset(table.id, actor=analyst).schema().identity == ()
    assert restriction_on(other, estate.west_app) is None


def test_two_masks_on_a_column_give_null_and_two_filters_both_hold(estate):
    table, analyst = people(estate), reader(estate)
    protect(estate, "a", dataset=table, column="ssn", mask="last4", filter=EU)
    protect(estate, "b", dataset=table, column="ssn", mask="last16", filter="id > 1 -- or not")

    assert seen(analyst, table) == [ROWS[2] | {"ssn": None}]


def test_a_hash_joins_within_a_tenant_and_outlives_the_secret_key(estate, settings):
    tables, analyst = (
        [people(estate, each, storage_backend=each) for each in SUBSTRATES],
        reader(estate),
    )
    for table in tables:
        protect(estate, table.name, dataset=table, column="ssn", mask="hash")
    west = estate.create("west", workspace="west", shape=SHAPE, actor=estate.west_app)
    open_dataset(west.id, actor=estate.west_app).append(ROWS)
    set_policy(estate.west, "w", dataset=west, column="ssn", mask="hash", actor=estate.owner)

    hashes = column(analyst, tables[0], "ssn")
    settings.SECRET_KEY = "another" * 10
    assert column(analyst, tables[1], "ssn") == hashes
    assert len({*hashes, *column(estate.west_app, west, "ssn")}) == 2 * len(ROWS)


@pytest.mark.parametrize("by_tag", [False, True])
def test_a_policy_follows_columns_that_swap_names_in_old_snapshots_too(estate, by_tag):
    table, analyst, engine = people(estate), reader(estate), Engine(estate)
    tag(estate, table, "hr")
    target = {"tag": "hr"} if by_tag else {"dataset": table}
    protect(estate, **target, column="ssn", mask="last4", filter=EU)
    snapshot = table_of(table).snapshot_id

    alter(engine, table, rename={"ssn": "region", "region": "ssn"})

    for handle in (now := open_dataset(table.id, actor=analyst), now.at(snapshot=snapshot)):
        rows = to_records(handle.read(columns=["id", "region"]).rows)
        assert rows == [{"id": 1, "region": "****0001"}, {"id": 3, "region": "****0003"}]


def test_dropping_a_masked_column_frees_neither_its_history_nor_its_name(estate):
    table, analyst, engine = people(estate), reader(estate), Engine(estate)
    protect(estate, dataset=table, column="ssn", mask="null")
    snapshot, first = table_of(table).snapshot_id, current_schema(table_of(table).loaded.metadata)

    alter(engine, table, drop=["ssn"])
    old = open_dataset(table.id, actor=analyst).at(snapshot=snapshot)
    assert old.read().rows.column_names == ["id", "born", "region"]

    alter(engine, table, add=["ssn"])
    estate.append(table, [{"id": 9, "ssn": "secret-again"}])
    assert column(analyst, table, "ssn") == [None] * 5

    fields = [each | {"name": each["name"].replace("ssn", "back")} for each in first["fields"]]
    back = {"action": "add-schema", "schema": first | {"fields": fields}}
    ok(engine.commit(back, {"action": "set-current-schema", "schema-id": -1}, name=table.name))
    assert column(estate.app, table, "back")[0] == "secret-0001"
    assert column(analyst, table, "back") == [None] * 5


@pytest.mark.parametrize("by_tag", [False, True])
def test_a_filter_whose_column_is_dropped_and_added_again_shows_nothing(estate, by_tag):
    table, analyst, engine = people(estate), reader(estate), Engine(estate)
    tag(estate, table, "hr")
    protect(estate, **{"tag": "hr"} if by_tag else {"dataset": table}, filter="region IS NULL")
    assert column(analyst, table, "id") == [4]

    alter(engine, table, drop=["region"], add=["region"])

    with pytest.raises(PolicyBound, match="filters rows by region, which people lacks"):
        seen(analyst, table)


def test_names_swapped_behind_carbons_back_are_not_read(estate):
    table, analyst = people(estate), reader(estate)
    protect(estate, dataset=table, column="ssn", mask="null")
    schema, swap = (
        current_schema(table_of(table).loaded.metadata),
        {"ssn": "region", "region": "ssn"},
    )
    fields = [each | {"name": swap.get(each["name"], each["name"])} for each in schema["fields"]]
    updates = [
        {"action": "add-schema", "schema": schema | {"fields": fields}},
        {"action": "set-current-schema", "schema-id": -1},
    ]
    open_catalog_as_admin().commit([TableChange(table.binding.ref, [], updates)])

    with pytest.raises(Conflict):
        seen(analyst, table)


@pytest.mark.slow
@pytest.mark.parametrize("by_tag", [False, True])
def test_a_masked_column_that_the_application_renames_closes_the_table(estate, by_tag):
    table, analyst = people(estate, storage_backend="postgres"), reader(estate)
    on = {"tag": "pii"} if by_tag else {"dataset": table, "column": "ssn"}
    tag(estate, table, "pii", "ssn")
    policy = protect(estate, mask="null", **on)
    sql("UPDATE datasets SET schema = replace(schema::text, '\"ssn\"', '\"nif\"')::jsonb")
    sql("UPDATE dataset_rows SET data = replace(data::text, '\"ssn\"', '\"nif\"')::jsonb")

    with pytest.raises(PolicyBound, match="masks ssn, which people no longer declares"):
        seen(analyst, table)

    if by_tag:
        tag(estate, table, "pii", "nif")
        decide(estate, "remove-tag", tag="pii", object=table.id, column="ssn")
    else:
        again = {"object": table.id, "column": "nif", "mask": "null"}
        decide(estate, "set-policy", workspace="east", name=policy.name, **again)
    assert column(analyst, table, "nif") == [None] * len(ROWS)


def test_a_table_that_is_disowned_and_adopted_again_keeps_its_policy(estate):
    analyst, tables = reader(estate), [stray("gates", estate.east.registry.warehouse_id)]
    adoption = decide(estate, "adopt-table", workspace="east", tables=tables)
    carry_out(adoption.id)
    protect(estate, dataset=(first := Dataset.objects.get()), column="tail", mask="null")

    undo(estate, adoption)
    carry_out(decide(estate, "adopt-table", workspace="east", tables=tables).id)

    second = Dataset.objects.live().exclude(id=first.id).get()
    assert (column(analyst, second, "tail"), column(estate.app, second, "tail")) == ([None], ["a"])


@pytest.mark.parametrize("substrate", SUBSTRATES)
def test_a_bound_principal_only_appends(estate, substrate):
    table, analyst = people(estate, storage_backend=substrate), reader(estate)
    protect(estate, dataset=table, column="ssn", mask="last4", filter=EU)
    handle = open_dataset(table.id, actor=analyst)

    for write in (
        lambda: handle.delete(where="true"),
        lambda: handle.delete(keys=[{"id": 2}]),
        lambda: handle.delete(positions=[2]),
        lambda: handle.upsert(seen(analyst, table)),
        lambda: handle.replace([]),
        lambda: handle.evolve([{"name": "more", "type": "int"}]),
    ):
        with pytest.raises(PolicyBound, match="bound by the policy private"):
            write()
    assert estate.read(table) == ROWS
    # A hidden row has this key, and the answer does not tell.
    assert handle.append([{"id": 2, "region": "EU"}]).rows == 1

    protect(estate, dataset=table, column="ssn", mask="hash")
    with pytest.raises(PolicyBound, match="hashed column"):
        handle.append([{"id": 5, "ssn": "a guess", "region": "EU"}])


@pytest.mark.parametrize("substrate", SUBSTRATES)
def test_a_cursor_shows_no_position_and_ends_with_its_policy(estate, substrate):
    table, analyst = people(estate, storage_backend=substrate), reader(estate)
    plain = estate.open(table).read(limit=1).next
    protect(estate, dataset=table, filter=EU)
    handle = open_dataset(table.id, actor=analyst)

    cursor = handle.read(limit=1).next
    assert substrate.encode() not in base64.urlsafe_b64decode(cursor + "==")
    assert ":" not in cursor  # A signed one has its signature after a colon.
    last = handle.read(limit=1, cursor=cursor)
    assert (to_records(last.rows), last.next) == ([ROWS[2]], None)

    protect(estate, dataset=table, filter="region = 'US'")
    for stale in (cursor, plain, "ñ"):
        with pytest.raises(CursorExpired):
            handle.read(limit=1, cursor=stale)


def test_pages_of_a_long_file_lose_and_repeat_no_row(estate):
    table, analyst = estate.create(), reader(estate)
    estate.append(table, [{"id": n, "tail": f"N{n}"} for n in range(7000)])
    protect(estate, dataset=table, column="tail", mask="last1", filter="id != 2047")
    handle = open_dataset(table.id, actor=analyst)

    first = handle.read(limit=3000)
    rest = handle.read(limit=9000, cursor=first.next)

    rows = to_records(first.rows) + to_records(rest.rows)
    assert rows == [{"id": n, "tail": f"****{n % 10}"} for n in range(7000) if n != 2047]


def test_a_stored_misfit_is_quoted_only_to_the_exempt(estate):
    table, analyst = people(estate, storage_backend="postgres"), reader(estate)
    protect(estate, dataset=table, column="born", mask="year")
    misfit = json.dumps({"id": 7, "born": "secret-day"})
    sql("INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, %s)", table.id, misfit)

    with pytest.raises(StoredMisfit, match="secret-day"):
        estate.read(table)
    with pytest.raises(StoredMisfit, match=r"^Some rows of people cannot be read"):
        seen(analyst, table)


def test_the_digest_changes_with_what_is_seen_and_not_with_who_sees(estate):
    table, analyst, other = people(estate), reader(estate), reader(estate, "other")

    def digest(principal=analyst):
        return open_dataset(table.id, actor=principal).restriction.digest

    digests = set()
    for terms in ({"mask": "null"}, {"mask": "hash"}, {"mask": "hash", "filter": EU}):
        protect(estate, dataset=table, column="ssn", **terms)
        digests |= {digest(), digest(other)}
    estate.open(table).evolve([{"name": "more", "type": "int"}])
    assert len(digests | {digest()}) == 4


def test_a_filter_hides_the_count_of_rows(estate):
    table, analyst = people(estate), reader(estate)
    estate.append(table, [{"id": n} for n in range(10, 7783)])
    protect(estate, dataset=table, filter=EU, exempt=[estate.app, estate.viewer])

    assert estate.api(estate.app).get(f"/objects/{table.id}").json()["row_count"] == 7777
    assert estate.api(analyst).get("/objects").json()["results"][0]["row_count"] is None
    count = re.compile(r"(?<![\w-])7,?777(?![\w-])")
    assert count.search(client_of(estate.viewer).get(url("datasets")).text)
    pages = [url("datasets"), url("datasets") + "?export", url("dataset", table)]
    for page in [*pages, url("dataset-section", table, "iceberg")]:
        assert not count.search(client_of(analyst).get(page).getvalue().decode()), page


def test_what_a_principal_sees_is_explained(estate):
    table, analyst = people(estate), reader(estate)
    group = create_principal("hr", "group", actor=estate.owner)
    grant(group, ["TABLE_READ_DATA"], table.schema, actor=estate.owner)
    change_principal(analyst, groups=[group], actor=estate.owner)
    tag(estate, table, "pii", "ssn")
    protect(estate, "cards", tag="pii", mask="hash", exempt=[group])
    protect(estate, "europe", dataset=table, column="born", mask="year", filter=EU)
    path = f"/objects/{table.id}/access"

    told = estate.api(estate.viewer).get(path, principal="analyst").json()
    assert (told["rows"], told["masks"], told["bound"]) == ("filtered", {"born": "year"}, True)
    assert [(p["name"], p["exempt_as"], p["because"], p["filter"]) for p in told["policies"]] == [
        ("cards", "hr", "The column ssn has the tag pii.", None),
        ("europe", None, "It names this table.", EU),
    ]
    through_group = [(g["privilege"], g["place"]) for g in told["grants"] if g["group"] == "hr"]
    assert through_group == [("TABLE_READ_DATA", "east › main › default")]
    assert estate.api(estate.viewer).get(path).json()["rows"] == "none"

    assert estate.api(analyst).get(path).json()["policies"][1]["filter"] is None
    for name in ("viewer", "nobody"):
        assert refusal(estate.api(analyst).get(path, principal=name)) == (403, "forbidden")
    tab = url("dataset-section", table, "policies")
    page = says(client_of(estate.viewer).get(tab, {"principal": "analyst"}))
    assert "exempt through hr" in page
    assert "region = " in page
    assert "region = " not in says(client_of(analyst).get(tab))


def test_a_refusal_names_several_policies_as_several(estate):
    table, analyst = people(estate), reader(estate)
    for name in "ab":
        protect(estate, name, dataset=table, column="ssn", mask="null")

    with pytest.raises(PolicyBound, match="bound by the policies a, b"):
        open_dataset(table.id, actor=analyst).replace(ROWS)
