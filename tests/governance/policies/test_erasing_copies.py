"""An erasure is refused where its filter could only miss, in a copy that was made under a mask."""

import pytest

from tests.governance.policies.people import ROWS, SHAPE, SUBSTRATES, people, protect, reader, seen
from tests.governance.policies.test_derived_tables import derive
from tests.support.erasure import erase
from tests.support.estate import source
from tests.support.legacy import proposal

pytestmark = pytest.mark.slow


def refusals(estate, table, where):
    guards = proposal(estate, "erase-rows", object=table.id, filter=where).guards
    return [each["detail"] for each in guards if not each["passed"]]


@pytest.mark.parametrize("substrate", SUBSTRATES)
@pytest.mark.parametrize(
    ("column", "mask"), [("ssn", "null"), ("ssn", "last4"), ("ssn", "hash"), ("born", "year")]
)
def test_a_masked_column_of_a_copy_is_refused_and_another_erases(estate, substrate, column, mask):
    table, where = people(estate), f"{column} = '{ROWS[0][column]}'"
    protect(estate, dataset=table, column=column, mask=mask)
    copy = estate.create("copy", shape=SHAPE, storage_backend=substrate)
    assert refusals(estate, copy, where) == []
    estate.append(copy, seen(reader(estate), table))

    [why] = refusals(estate, copy, where)

    assert f"all values of {column} are null or look masked" in why
    assert refusals(estate, table, f"{column} = '1900-02-03'") == []
    erase(estate, copy, "id = 1")
    assert sorted(row["id"] for row in seen(estate.app, copy)) == [2, 3, 4]


def test_a_copy_that_a_bound_author_saved_is_refused(estate):
    protect(estate, dataset=people(estate), column="ssn", mask="last4")
    copy = derive(estate, "FROM people", reader(estate))

    assert refusals(estate, copy, f"ssn = '{ROWS[0]['ssn']}'")


def test_the_history_of_a_column_that_was_emptied_can_be_erased(estate):
    protect(estate, dataset=(table := people(estate)), column="born", mask="year")
    estate.open(table).upsert(source([row | {"ssn": None} for row in ROWS]))

    assert erase(estate, table, f"ssn = '{ROWS[0]['ssn']}'").state == "applied"
