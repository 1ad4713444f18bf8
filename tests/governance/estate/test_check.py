import json
import os
import re
import subprocess

import pytest

from governance.estate.attach.introspection import address_of
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.report import check
from governance.refusals import Invalid
from tests.support.attached import MAPPING, PASSWORD, ROOT, SEALED
from tests.support.servers import postgres, without_settings
from tests.support.stack import CARBON


@pytest.mark.slow
def test_the_command_needs_no_carbon_and_keeps_the_password_to_itself(owner, tmp_path):
    def carbon(url, *options):
        command = [*CARBON, "estate", "check", "--database-url", url, *options]
        environment = without_settings(os.environ) | {"CARBON_HOME": str(tmp_path / "none")}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert PASSWORD not in done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    owner.dataset("jets", seal=SEALED, meta={"lake": {"table": "a.b"}})
    before = owner.dump()
    done = carbon(owner.observer_url, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["attachable"], report["admits_iceberg"]) == (1, True, False)
    assert [each["name"] for each in report["objections"]] == ["backend_is_known"]
    assert {"tables.workspaces.columns.slug", "tables.access_events"} < {
        each["key"] for each in report["missing"]
    }
    assert "created_by" in [each["key"] for each in report["warnings"]]
    guessed, written = Mapping.parse(report["mapping"]), Mapping.parse(MAPPING)
    for part in ("schema_name", "ports", "seal", "shapes"):
        assert getattr(guessed, part) == getattr(written, part)
    assert guessed.iceberg.path == written.iceberg.path
    for table in ("workspaces", "dataset_transactions", "dataset_rows", "lakehouse_read_flags"):
        assert guessed.of(table) == written.of(table)
    assert guessed.of("datasets").columns == written.of("datasets").columns
    assert {each["key"] for each in report["unchecked"]} == {"catalog", "writes"}
    assert owner.dump() == before

    owner.sql(*report["sql"]["admit_iceberg"])
    assert carbon(owner.observer_url).returncode == 0
    assert carbon(owner.observer_url.replace("theirs", "absent")).returncode == 2


@pytest.mark.slow
def test_each_way_of_refusing_iceberg_is_named_with_sql_that_fixes_it(owner):
    address = address_of(owner.observer_url)
    owner.sql("ALTER TABLE data_sets DROP CONSTRAINT backend_is_known, ALTER backend DROP DEFAULT")
    retype = "ALTER TABLE data_sets ALTER backend TYPE {0} USING backend::text::{0}".format
    ways = {
        "app.home": f"CREATE TYPE home AS ENUM ('pg'); {retype('home')}",
        "few": f"CREATE DOMAIN place text CONSTRAINT few CHECK (VALUE = 'pg'); {retype('place')}",
        "backend": retype("varchar(5)"),
        "pair": "ALTER TABLE data_sets ADD CONSTRAINT pair CHECK (backend = 'pg' AND renames >= 0)",
        "listed": "CREATE TABLE homes (name text PRIMARY KEY); GRANT SELECT ON homes TO PUBLIC;"
        " ALTER TABLE data_sets ADD CONSTRAINT listed FOREIGN KEY (backend) REFERENCES homes",
    }
    for name, refusing in ways.items():
        owner.sql(refusing)
        [objection] = check(address, MAPPING).objections
        assert objection.name == name
        owner.sql(objection.remedy)
        assert check(address, MAPPING).fits


def test_what_would_make_a_false_census_is_in_the_way(owner):
    owner.dataset("jets")
    owner.sql(
        "ALTER TABLE dataset_rows ENABLE ROW LEVEL SECURITY; UPDATE data_sets SET backend = 's3';"
        " ALTER TABLE dataset_txns ALTER committed_at TYPE text; DROP TABLE catalogs CASCADE;"
        " UPDATE lakehouse_read_flags SET mode = 'dual'"
    )
    fit = check(address_of(owner.observer_url), MAPPING).fit
    assert [each.key for each in fit.problems] == [
        "tables.catalogs.name",
        "tables.dataset_transactions.columns.committed_at",
        "tables.dataset_rows",
    ]
    assert "'dual'" in str(*fit.warnings)


def test_a_seal_that_no_transaction_bears_is_worth_a_look(owner):
    def warned(mapping):
        return {each.key: each.says for each in check(address, mapping).verification.warnings}

    address = address_of(owner.observer_url)
    owner.table(f"datasets.t_{owner.dataset('jets', seal=SEALED).hex}", [])
    assert "seal" not in warned(MAPPING)
    assert (
        '"misspelt" at write.target' in warned(MAPPING.replace("lake_native", "misspelt"))["seal"]
    )


def test_a_column_that_carbon_needs_cannot_be_said_to_be_absent(owner):
    mapping = 'schema = "app"\ntables.dataset_rows.columns.id = false'
    problems = check(address_of(owner.observer_url), mapping).fit.problems
    said = {each.key: each.says for each in problems}
    assert "cannot do without it" in said["tables.dataset_rows.columns.id"]


def test_an_empty_database_does_not_fit_and_carbons_own_does(planes):
    empty = check(address_of(postgres.url("postgres")))
    assert (empty.fits, empty.admits_iceberg, len(empty.fit.problems)) == (False, None, 7)
    own = check(address_of(postgres.url()))
    assert own.trials.passed
    assert (own.fits, own.fit.missing, own.fit.warnings) == (True, [], [])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("schema = ", "not TOML"),
        ("shema = 'a'", "shema: There is no such key. Did you mean schema?"),
        ("[seal]\npth = 'a'", "seal.pth: There is no such key. Did you mean path?"),
        ("[tables.dataset]", "tables.dataset: Carbon has no such name. Did you mean datasets?"),
        ("tables.datasets.columns.teir = 'a'", "tables.datasets.columns.teir: .* tier"),
        ("tables.datasets.values.status.gone = 'a'", "values.status.gone: .* active, deleted"),
        ("tables.datasets.values.kind.view = 'table'", "'table' stands for two values"),
        ('tables.datasets.name = "a\\u0000"', "tables.datasets.name: "),
        ("shapes.types.money = 'cash'", "shapes.types.money: Name an Iceberg type"),
        ("iceberg.names = ['a.{id.__class__}']", "iceberg.names.id.__class__: Carbon has no"),
        ("iceberg.names = ['{name}']", "iceberg.names: Write"),
    ],
)
def test_a_fault_in_a_mapping_names_its_key_and_the_fix(text, says):
    with pytest.raises(Invalid, match=says):
        Mapping.parse(text)


def test_the_guides_mapping_is_one():
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/reference/mapping.md").read_text(), re.S)[
        1
    ]
    assert Mapping.parse(text).place("datasets") == ("app", "data_sets")


@pytest.mark.parametrize(
    "url", ["mysql://u:secret@h/d", "postgresql://u:a@secret@h/d", "postgresql://u:secret/a@h/d"]
)
def test_a_broken_url_is_not_repeated(url):
    with pytest.raises(Invalid) as refused:
        address_of(url)
    assert "secret" not in str(refused.value)
