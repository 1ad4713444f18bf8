from governance.access.grants import grant
from governance.models import Privilege
from tests.admin.factories import HTMX, client_of, url


def test_the_editor_runs_compares_and_exports_text_as_text(estate, tables, settings):
    flights, _ = tables
    client = client_of(estate.operator)

    def post(sql, button="run", **more):
        values = {"schema": flights.schema_id, "sql": sql, button: "", **more}
        return client.post(url("sql"), values, headers=HTMX)

    assert "tail" in client.get(url("sql-tables"), {"schema": flights.schema_id}).text
    assert post("FROM flights").status_code == post("FROM flights", "export").status_code == 403
    grant(estate.operator, [Privilege.TABLE_READ_DATA], estate.east, actor=estate.owner)

    risky = "SELECT '<b>' AS \"<i>\", '=1+1' AS \"@a\", 1 AS n, 2 AS n"
    shown = post(risky).text + client.get(url("sql-history")).text
    assert "<td>&lt;b&gt;</td>" in shown
    assert "<b>" not in shown
    assert "<i>" not in shown
    assert post(risky, "export").text == '\ufeff"<i>","\'@a","n","n"\r\n"<b>","\'=1+1",1,2\r\n'
    assert post("SELECT '+34 600' AS tel", export="raw-csv").text == '"tel"\r\n"+34 600"\r\n'
    assert "east › main › default" in client.get(url("sql-history")).text
    assert "The types and rows agree" in post("FROM old", "compare").text
    assert post("CREATE VIEW v AS SELECT 1", "export").status_code == 400

    settings.SQL_ROWS = 2
    assert "The first 2 rows" in post("FROM flights").text
    assert "at most 2 rows" in post("FROM flights", "export").text
    assert "flights" not in client_of(estate.owner).get(url("sql-history")).text
