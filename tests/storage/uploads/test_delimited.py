import csv
import io
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storage.errors import BadRequest, OverLimit
from storage.uploads.limits import MAX_CELL_LENGTH, ROWS_AT_ONCE
from storage.uploads.options import NeedsOption
from tests.storage.uploads.reading import read

CLEAN = "id,name,zip,price,day\n1,Zoë,01234,1234.5,2024-01-31\n2,Ann,99501,-0.25,2024-02-01\n"
ROWS = [
    {"id": 1, "name": "Zoë", "zip": "01234", "price": 1234.5, "day": "2024-01-31"},
    {"id": 2, "name": "Ann", "zip": "99501", "price": -0.25, "day": "2024-02-01"},
]
SEMICOLONS = CLEAN.replace(",", ";")


def spelt(text, **spellings):
    olds = {"big": "1234.5", "loss": "-0.25", "jan": "2024-01-31", "feb": "2024-02-01"}
    for name, new in spellings.items():
        text = text.replace(olds[name], new)
    return text


VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "space after commas": CLEAN.replace(",", ", "),
    "sep line": "sep=;\n" + SEMICOLONS,
    "all quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decimal commas": spelt(SEMICOLONS, big="1.234,50", loss="-0,25"),
    "thousands": spelt(CLEAN, big='"1,234.50"'),
    "spaces in numbers": spelt(SEMICOLONS, big="1\u202f234,5", loss="−0,25"),
    "brackets": spelt(CLEAN, loss="(0.25)"),
    "trailing minus": spelt(CLEAN, loss="0.25-"),
    "day first": spelt(CLEAN, jan="31/01/2024", feb="01/02/2024"),
    "month first": spelt(CLEAN, jan="1/31/2024", feb="2/1/2024"),
    "month names": spelt(CLEAN, jan="31 Jan 2024", feb='"February 1, 2024"'),
    "kept as text": CLEAN.replace("01234", '="01234"'),
    "titles": "Sales, by day\nExported:,2024-03-01\n\n" + CLEAN,
    "padded titles": "Sales;;;;\n;;;;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "total": CLEAN + "Total,,,1234.25,\n",
    "notes": CLEAN + "\nSource: the ledger\nAll prices are in euros\n",
    "header again": CLEAN.replace("\n2,", "\nid,name,zip,price,day\n2,"),
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_everyday_variant_gives_the_clean_files_rows(variant):
    assert read(VARIANTS[variant]).rows == ROWS


@pytest.mark.parametrize(
    ("text", "words", "option", "first"),
    [
        ("n;d\n1;01/02/2024\n", "line 2 has '01/02/2024'", {"dates": "day-first"}, "2024-02-01"),
        ("n;d\n1;01/02/2024\n", "or 2024-01-02", {"dates": "month-first"}, "2024-01-02"),
        ("n,d\n1,1/2/2024 1:00:00.5 PM\n", "line 2", {"dates": "month-first"}, "2024-01-02T13"),
        ("n;x\n1;1.234\n", "line 2 has '1.234'", {"decimal": "point"}, "1.234"),
        ("n;x\n1;1.234\n", "1.234 or 1234", {"decimal": "comma"}, "1234"),
        ('n,x\n1,"1,234"\n', "line 2 has '1,234'", {"decimal": "comma"}, "1.234"),
        ("a,b;c\nd,e;f\n", "split as well", {"delimiter": "semicolon"}, "f"),
        ("1,Ann\n2,Bob\n", "Line 1 ('1, Ann')", {"header_row": 0}, "Ann"),
        ("Report\n\nname\nAnn\n", "line 1", {"header_row": 3}, "Ann"),
        ("who\nLee, Ann\nDoe, Jo\n", "line 1", {"header_row": 2}, "Jo"),
        ("n,w\n-,kg\n1,5\n2,6\n", "Line 2 ('-, kg')", {"first_row": 3}, "5"),
        ("firm,n\nShell,4\nTotal,5\n", "Line 3 ('Total, 5')", {"footer_rows": 0}, "4"),
        ("n,a\n1,Łódź\n".encode("cp1250"), "line 2", {"encoding": "windows-1250"}, "Łódź"),
    ],
)
def test_an_ambiguous_file_names_the_place_and_the_option(text, words, option, first):
    with pytest.raises(NeedsOption) as asked:
        read(text)
    assert [asked.value.option] == list(option)
    assert words in str(asked.value)
    assert asked.value.option in str(asked.value)
    *_, last = read(text, **option).rows[0].values()
    assert str(last).startswith(first)


def test_what_other_columns_or_custom_settle_is_said():
    german = read("a;b;d\n1.234;0,5;01.02.2024\n")
    assert german.rows == [{"a": 1234, "b": 0.5, "d": "2024-02-01"}]
    assert "line 2 has '1.234'. It was read as comma" in german.notes
    assert "line 2 has '01.02.2024'. It was read as day-first" in german.notes
    assert "read as point" in read("a,b\n1,1.234\n").notes
    with pytest.raises(NeedsOption, match="only as month-first"):
        read("n,d\n1,01/13/2024\n", dates="day-first")


@pytest.mark.parametrize(
    ("late", "kind", "value"),
    [
        ("0.5", "double", 0.5),
        ("007", "string", "007"),
        ("4111111111111111", "string", "4111111111111111"),
        ("+4915112345678", "string", "+4915112345678"),
        ("0.12345678901234567891", "decimal(21,20)", "0.12345678901234567891"),
        ("0.30000000000000004", "double", 0.1 + 0.2),
        ("12E3", "string", "12E3"),
        ("N/A", "long", None),
    ],
)
def test_a_late_value_decides_the_type_and_is_kept(late, kind, value):
    table = read("x,n\n" + "1,1\n" * (ROWS_AT_ONCE + 1) + f"{late},1\n")
    assert (table.types["x"], table.rows[-1]["x"]) == (kind, value)


def test_codes_stay_text_and_times_get_their_types():
    table = read(
        "ip,land,at,utc,clock,ok\n192.168.100.200,NA,2024-01-31,2024-01-31T10:00+02:00,9:05,TRUE\n"
        "172.116.254.101,BR,2024-01-31 17:30,2024-01-31 10:00:00 UTC,5:30 PM,false\n"
    )
    assert {name: [row[name] for row in table.rows] for name in table.types} == {
        "ip": ["192.168.100.200", "172.116.254.101"],
        "land": ["NA", "BR"],
        "at": ["2024-01-31T00:00:00", "2024-01-31T17:30:00"],
        "utc": ["2024-01-31T08:00:00+00:00", "2024-01-31T10:00:00+00:00"],
        "clock": ["09:05:00", "17:30:00"],
        "ok": [True, False],
    }


def test_empty_and_repeated_names_are_replaced_and_short_rows_filled():
    table = read(",a,A,a_2\n0,1,2,3\n1,4\n")
    assert table.rows == [
        {"column_1": 0, "a": 1, "A_3": 2, "a_2": 3},
        {"column_1": 1, "a": 4, "A_3": None, "a_2": None},
    ]
    assert "Column 3 repeats the name 'A'" in table.notes
    assert "filled with nulls: 1, first on line 3" in table.notes


def test_a_sparse_last_row_and_years_as_names_are_not_mistaken():
    assert read("name,2023,2024\nAnn,1,2\nBob,,\n").rows[-1]["name"] == "Bob"


def test_a_chosen_type_is_used_or_refused_with_its_line():
    types = {"id": "string", "zip": "int", "price": "decimal(9,2)", "day": "timestamp"}
    chosen = {"id": "1", "zip": 1234, "price": "1234.50", "day": "2024-01-31T00:00:00"}
    assert read(VARIANTS["decimal commas"], types=types).rows[0] == ROWS[0] | chosen
    with pytest.raises(BadRequest, match="Line 5, column 'price': expected a whole number"):
        read(VARIANTS["titles"], types={"price": "long"})
    with pytest.raises(NeedsOption, match="no column 'prize'"):
        read(CLEAN, types={"prize": "long"})


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("", BadRequest, "no rows"),
        (CLEAN + "3,Lee, Bo,1,2,2024-01-01\n", BadRequest, "Line 4 .* 6 values where .* has 5"),
        (CLEAN + '3,"Lee,1,2,\n', BadRequest, "Line 4: a quote is opened and never closed"),
        (CLEAN.encode() + "3,é,1,2,\n".encode("cp1252"), NeedsOption, "not all UTF-8"),
        (b"\xd0\xcf\x11\xe0\xa1", BadRequest, "an old .xls"),
        ("<html><table>", BadRequest, "HTML"),
        (",".join(f"c{n}" for n in range(1001)), OverLimit, "at most 1,000 columns"),
        ("a,b\n1," + "x" * (MAX_CELL_LENGTH + 1), OverLimit, "Line 2 has a value of over"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_what_cannot_be_read_is_refused_with_its_cause(text, error, words):
    with pytest.raises(error, match=words):
        read(text)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.integers(-(10**14), 10**14),
            st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False),
            st.dates(date(1000, 1, 1)),
            st.text(' ,;"\n\tab', max_size=6).map("x{}".format),
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_wrote_comes_back(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("n", "x", "d", "t"), *rows])
    found = read(text.getvalue(), decimal="point").rows
    assert found == [{"n": n, "x": x, "d": str(d), "t": t} for n, x, d, t in rows]
