"""Files as offices in Spain, old machines and other engines save them."""

import io
import random
import zipfile
from datetime import datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from storage.errors import BadRequest
from storage.rows.formats import read_body
from storage.rows.shape import Shape
from storage.uploads.options import NeedsOption
from tests.storage.uploads.reading import read
from tests.storage.uploads.test_other_formats import parquet, saved, workbook

WORDS = (
    *("Málaga", "A Coruña", "José", "Perú", "país", "año", "Cádiz", "Ávila", "León", "¿Qué?"),
    *("nº 3", "2ª", "MÁLAGA", "ESPAÑA", "Almería", "Úbeda", "Écija", "Jaén", "Güímar", "Ñuble"),
    *("Íñigo", "Raúl", "sí", "¡Hola!", "Ibáñez", "CAMIÓN", "Óscar", "20 °C", "Bogotá", "Muñoz"),
)


def column(content, name, **options):
    return [row[name] for row in read(content, **options).rows]


def towns(names):
    return "n;nombre\n" + "".join(f"{n};{name}\n" for n, name in enumerate(names))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "mac_roman", "cp850"])
def test_spanish_is_read_from_windows_mac_and_dos(encoding):
    names = ["Málaga", "A Coruña"]
    assert column(towns(names).encode(encoding), "nombre") == names


def test_spanish_in_windows_1252_is_right_on_two_lines():
    for word in (*WORDS, "5 €"):
        assert column(towns([word]).encode("cp1252"), "nombre") == [word]


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850"])
def test_a_few_lines_in_an_old_encoding_are_read_rightly_or_asked_about(encoding):
    draw, asked = random.Random(encoding), []
    for _ in range(60):
        names = draw.sample(WORDS, 6)
        try:
            assert column(towns(names).encode(encoding), "nombre") == names
        except NeedsOption as doubt:
            asked.append(doubt.option)
    assert set(asked) <= {"encoding"}
    assert len(asked) < 20


@pytest.mark.parametrize(("text", "encoding"), [("Привет", "cp1251"), ("こんにちは", "cp932")])
def test_other_scripts_are_told_apart(text, encoding):
    assert column(towns([text]).encode(encoding), "nombre") == [text]


@pytest.mark.parametrize("names", ["Lliçà Adrià", "Òdena", "Köln Gavà França Raïm"])
def test_western_words_in_windows_1252_are_read_rightly_or_asked_about(names):
    try:
        read_as = column(towns(names.split()).encode("cp1252"), "nombre")
    except NeedsOption as doubt:
        read_as = doubt.option
    assert read_as in (names.split(), "encoding")


def test_one_accent_after_megabytes_of_ascii_is_found():
    content = towns(["x" * 1000] * 2500 + ["Cádiz"]).encode("cp1252")
    assert column(content, "nombre")[-1] == "Cádiz"


@pytest.mark.parametrize("codes", [["1.1", "1.10"], ["1", "1.9", "1.10", "2.1"], ["3.20", "3.2"]])
def test_outline_codes_stay_text(codes):
    rows = [["code", "n"], *([code, 1] for code in codes)]
    for content in ("\n".join(f"{a},{b}" for a, b in rows), saved(workbook(*rows))):
        assert column(content, "code") == codes
        assert column(content, "code", types={"code": "double"}) == list(map(float, codes))


def test_prices_with_their_last_zero_are_still_numbers():
    assert column("n,price\n1,1.10\n2,1.25\n3,2.5\n4,3\n", "price") == [1.1, 1.25, 2.5, 3]


@pytest.mark.parametrize(
    "last", ["Total Energies;30,75;", "Total;30,75;", "Total Energies SE;;", "#1 Oil;;"]
)
def test_a_last_row_is_never_dropped_for_its_name_alone(last):
    text = f"firma;precio;nota\nRepsol;12,5;a\nCepsa;8,25;b\n{last}\n"
    with pytest.raises(NeedsOption, match="footer_rows"):
        read(text)
    assert column(text, "firma", footer_rows=0)[-1] == last.partition(";")[0]


def test_spanish_totals_and_notes_are_skipped():
    text = "n;precio\n1;12,5\n2;8,25\nTotales;20,75\nFuente: el registro\n"
    assert column(text, "precio") == [12.5, 8.25]


@pytest.mark.parametrize("title", [["Informe", "Ventas"], ["Ventas", 2024], ["Informe"] * 2])
@pytest.mark.parametrize("gap", [[], [[]]], ids=["touching", "apart"])
@pytest.mark.parametrize("body", [[["Ana", 1]], [["Ana", 1], ["Luis", 2], ["Eva", 3]]], ids=len)
def test_a_title_as_wide_as_the_table_is_never_its_header(title, gap, body):
    content = saved(workbook(title, *gap, ["nombre", "n"], *body))
    options = {}
    if not (gap or title[0] == title[1]):
        with pytest.raises(NeedsOption, match="header_row"):
            read(content)
        options = {"header_row": 2}
    assert read(content, **options).rows == [{"nombre": name, "n": n} for name, n in body]


def test_a_title_above_a_table_of_text_is_asked_about():
    with pytest.raises(NeedsOption, match=r"line 1 .* or line 3"):
        read("Informe;Clientes\n\nnombre;ciudad\nAna;Vigo\nLuis;Lugo\n")


def test_one_column_of_decimal_commas_is_not_split():
    assert column("importe\n1,5\n-2,25\n3\n1.234,5\n", "importe") == [1.5, -2.25, 3, 1234.5]
    assert column("1,5\n2,5\n", "column_1", header_row=0, decimal="comma") == [1.5, 2.5]
    with pytest.raises(NeedsOption, match="one number or two"):
        read("1,5\n2,5\n", header_row=0)
    assert read("a,b\n1,5\n").rows == [{"a": 1, "b": 5}]


def test_spanish_truth_dates_and_errors_are_read():
    table = read("ok;dia;n\nVERDADERO;31 de enero de 2024;#¡DIV/0!\nFALSO;1-dic-2024;2\n")
    assert [list(row.values()) for row in table.rows] == [
        [True, "2024-01-31", None],
        [False, "2024-12-01", 2],
    ]
    shape = Shape.parse([{"name": "ok", "type": "boolean"}])
    appended = read_body(io.BytesIO("ok\nVERDADERO\nFalso\nSí\n".encode()), "text/csv", shape)
    assert appended.read_all()["ok"].to_pylist() == [True, False, True]


def with_shared_text(stored):
    """A workbook whose one value is a shared string, as Excel stores text."""
    main = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    old, file = zipfile.ZipFile(io.BytesIO(saved(workbook(["t"], [7])))), io.BytesIO()
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with zipfile.ZipFile(file, "w") as new:
        for name in set(old.namelist()) - {"xl/sharedStrings.xml"}:
            xml = old.read(name).decode().replace('t="n"><v>7<', 't="s"><v>1<')
            if kind not in xml:
                part = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/>'
                xml = xml.replace("</Types>", f"{part}</Types>")
            new.writestr(name, xml)
        texts = f"<si><t>t</t></si><si><t>{stored}</t></si>"
        new.writestr("xl/sharedStrings.xml", f'<sst xmlns="{main}">{texts}</sst>')
    return file.getvalue()


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("img_x005F_x0010_y", "img_x0010_y"),
        ("box005F_a", "box005F_a"),
        ("a_x0020_b", "a b"),
        ("a_x000D_b", "a\rb"),
        ("_xD83D__xDE00_", "😀"),
    ],
)
def test_a_workbooks_escapes_are_undone_once(stored, text):
    assert column(with_shared_text(stored), "t") == [text]
    assert column(saved(workbook(["t"], [stored])), "t") == [text]


def test_parquet_in_duckdbs_second_version_is_read(tmp_path):
    file = tmp_path / "v2.parquet"
    rows = "SELECT i AS n, 'name ' || i AS t, i / 4 AS x FROM range(3000) r(i)"
    duckdb.sql(f"COPY ({rows}) TO '{file}' (PARQUET_VERSION V2)")
    assert "DELTA" in str(pq.ParquetFile(file).metadata.row_group(0).column(1).encodings)

    assert read(file.read_bytes()).rows == duckdb.sql(rows).to_arrow_table().to_pylist()


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_is_read_in_each_delta_encoding(encoding):
    table = pa.table({"t": ["añil", None, "año"]})
    content = parquet(table, use_dictionary=False, column_encoding=encoding)
    assert column(content, "t") == ["añil", None, "año"]


def test_int96_times_are_read_in_any_year_and_never_cut_short():
    times = [datetime.fromisoformat(t) for t in ("9999-12-31T23:59:59.999999", "0001-01-01")]
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    content = parquet(pa.table({"at": times, "all": [times, None]}), **old)
    assert column(content, "at") == [time.isoformat() for time in times]
    assert column(content, "all")[0] == [time.isoformat() for time in times]
    shape = Shape.parse([{"name": "at", "type": "timestamp"}])
    body = io.BytesIO(parquet(pa.table({"at": times}), **old))
    assert read_body(body, "application/x-parquet", shape).read_all()["at"].to_pylist() == times

    fine = pa.array([1001], pa.timestamp("ns"))
    for values in (fine, pa.ListArray.from_arrays([0, 1], fine)):
        with pytest.raises(BadRequest, match="finer than a microsecond"):
            read(parquet(pa.table({"at": values}), **old))
