"""An erasure is refused where its filter could only miss, in a copy that was made under a mask."""

import pytest

from governance.access.grants import grant
from governance.decisions.kind import parse
from governance.models import Privilege
from governance.refusals import PolicyBound
from storage.rows.shape import Shape
from tests.governance.policies.people import ROWS, SHAPE, SUBSTRATES, people, protect, reader, seen
from tests.governance.policies.test_derived_tables import derive
from tests.support.erasure import erase
from tests.support.estate import source
from tests.support.legacy import proposal

pytestmark = pytest.mark.slow

STRANGER = {"id": 9, "ssn": "stranger", "born": "1900-02-03", "region": "AS"}


def refusals(estate, table, where):
    guards = proposal(estate, "erase-rows", object=table.id, filter=where).guards
    return [each["detail"] for each in guards if not each["passed"]]


@pytest.mark.parametrize("substrate", SUBSTRATES)
@pytest.mark.parametrize(
    ("column", "mask"),
    [("ssn", "null"), ("ssn", "last4"), ("ssn", "hash"), ("id", "hash"), ("born", "year")],
)
def test_a_masked_column_of_a_copy_is_refused_and_another_erases(estate, substrate, column, mask):
    table, where = people(estate), f"{column} = {ROWS[0][column]!r}"
    protect(estate, dataset=table, column=column, mask=mask)
    copy = estate.create("copy", shape=SHAPE, storage_backend=substrate)
    assert refusals(estate, copy, where) == []
    estate.append(copy, seen(reader(estate), table))

    for each in (where, f"NOT {where}", f"region = 'US' OR {where}"):
        [why] = refusals(estate, copy, each)
        assert f"The values of {column} are null or look masked" in why

    assert refusals(estate, table, f"{column} = {STRANGER[column]!r}") == []
    erase(estate, copy, "region = 'EU'")
    assert {row["region"] for row in seen(estate.app, copy)} == {"US", None}


def test_a_copy_with_some_real_values_takes_only_those_and_its_masked_ones(estate):
    protect(estate, dataset=people(estate), column="ssn", mask="last4")
    copy = derive(estate, "FROM people", reader(estate))
    estate.append(copy, [STRANGER])

    assert refusals(estate, copy, "ssn IN ('stranger', 'secret-0001')")
    assert not refusals(estate, copy, "ssn IN ('stranger', '****0001', '****9999')")


def test_what_was_computed_from_hashes_is_refused_unless_it_matches(estate):
    protect(estate, dataset=people(estate), column="ssn", mask="hash")
    select = "SELECT id, upper(ssn) AS loud, coalesce(ssn, 'none') AS mixed FROM people"
    copy = derive(estate, select, reader(estate))

    assert refusals(estate, copy, "loud = 'SECRET-0001'")
    assert not refusals(estate, copy, "mixed = 'secret-0001'")


def test_a_count_among_saved_hashes_confirms_no_guess_to_whoever_is_bound(estate):
    protect(estate, dataset=people(estate), column="ssn", mask="hash")
    copy = derive(estate, "FROM people", reader(estate))
    grant(estate.operator, Privilege, estate.east, actor=estate.owner)
    api, params = estate.api(estate.operator), {"object": copy.id, "filter": "ssn = 'secret-0001'"}

    filed = api.get(f"/decisions/{proposal(estate, 'erase-rows', **params).id}").json()

    assert (filed["withheld"], filed["preview"]["figures"]) == (True, {})
    with pytest.raises(PolicyBound):
        parse("erase-rows", params).check_previewer(estate.operator)


def test_the_history_of_a_column_that_was_emptied_can_be_erased(estate):
    protect(estate, dataset=(table := people(estate)), column="born", mask="year")
    estate.open(table).upsert(source([row | {"ssn": None} for row in ROWS]))

    assert erase(estate, table, f"ssn = '{ROWS[0]['ssn']}'").state == "applied"


def test_a_column_of_any_type_is_refused_only_while_it_is_null(estate):
    values = {
        "boolean": True,
        "int": 7,
        "float": 1.5,
        "decimal(9, 2)": 1.25,
        "date": "2020-03-04",
        "time": "10:11:12",
        "timestamptz": "2020-03-04T10:11:12Z",
        "uuid": "f79c3e09-677c-4bbd-a479-3f349cb785e7",
        "binary": "AQI=",
    }
    row = {f"c{n}": value for n, value in enumerate(values.values())}
    columns = [{"name": name, "type": kind} for name, kind in zip(row, values, strict=True)]
    table = estate.create("typed", shape=Shape.parse(columns))
    for mask in ("year", "hash"):
        protect(estate, mask, tag=mask, mask=mask)
    where = " AND ".join(f"{name} = {value!r}" for name, value in row.items())
    estate.append(table, [dict.fromkeys(row)])

    [why] = refusals(estate, table, where)

    assert ", ".join(row) in why
    estate.append(table, [row])
    assert refusals(estate, table, where) == []
