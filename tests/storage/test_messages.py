import copy
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.errors import BadRequest
from storage.messages import SEPARATOR, Message, _, clause, join, ngettext, pack, unpack

ROWS = ngettext("{n:,} row of {name!r}", "{n:,} rows of {name!r}", 1200).format(name="{a}")
NESTED = _("Moves {what}: {why}.").format(what=join(_(" and "), [ROWS, 3]), why=clause(_("Old.")))


def source(text):
    if not isinstance(text, Message):
        return text
    return str.__str__(text), text.id, text.plural, {k: source(v) for k, v in text.params.items()}


def test_a_message_reads_as_the_english_that_python_would_format():
    assert NESTED == "Moves 1,200 rows of '{a}' and 3: Old."
    assert _("{a!r:.4} {{b}} {c:.1%}").format(a="long", c=0.5) == "'lon {b} 50.0%"
    assert [ngettext("A row", "{n} rows", n) for n in (0, 1)] == ["0 rows", "A row"]


@pytest.mark.parametrize(
    "carry",
    [
        copy.deepcopy,
        lambda message: str(pickle.loads(pickle.dumps(BadRequest(message)))),
        lambda message: unpack(json.loads(json.dumps(pack({"in": [message]}))))["in"][0],
        lambda message: next(iter(unpack(json.loads(json.dumps(pack({message: 1})))))),
    ],
)
def test_a_message_keeps_its_id_and_params_when_it_is_carried(carry):
    assert source(carry(NESTED)) == source(NESTED)


def test_adding_to_a_message_keeps_it_within_the_result():
    assert ("> " + ROWS).params["1"] is (ROWS + ".").params["0"] is ROWS


@given(st.lists(st.sampled_from([SEPARATOR, pack(NESTED), '"', "1", "{a}", "null"])).map("".join))
def test_a_persons_text_is_stored_as_it_is_and_passes_for_no_message(text):
    assert source(unpack(pack(text))) == text
    assert unpack(pack(_("Says {text}").format(text=text))) == f"Says {text}"


@pytest.mark.parametrize("ending", ["", "b", "1", "{}", "[1]", '{"params": 1}'])
def test_text_that_was_stored_with_no_packing_is_read_as_it_is(ending):
    assert unpack(f"a{SEPARATOR}{ending}") == f"a{SEPARATOR}{ending}"
