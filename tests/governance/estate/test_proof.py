"""What `carbon estate check` proves of a Supabase project, by reading it and by trial writes."""

import json

import pytest

from governance.estate.attach.introspection import address_of
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.report import check
from storage.catalog import TableRef
from tests.support.attached import run, url
from tests.support.supabase import ROWS, SEALED, TEMPLATE

CONTENT = """
    SELECT query_to_xml(format('SELECT * FROM public.%I', tablename), true, false, '')::text
    FROM pg_tables WHERE schemaname = 'public'
    UNION ALL SELECT count(*)::text FROM pg_class ORDER BY 1
"""


def said(notes):
    return {each.key: each.says for each in notes}


@pytest.mark.slow
def test_the_suggested_mapping_is_proved_and_nothing_is_left_behind(supabase):
    before = run("theirs", CONTENT)
    report = supabase.check()
    assert run("theirs", CONTENT) == before

    mapping = Mapping.parse(report.mapping)
    assert mapping.iceberg.names == [TEMPLATE]
    assert mapping.of("datasets").columns == {"status": "deleted_at"}
    assert mapping.ports == ["datasets.browse", "export.stream", "graph.explorer.*"]
    assert mapping.write_ports == ["ingest.upload"]
    assert "# created_by = " in report.mapping
    assert (report.trials.refused, report.trials.untried, report.faults) == ([], [], [])
    assert (report.verification.matched, report.verification.expected) == (3, 3)
    assert (report.sample.readable, report.sample.sampled) == (5, 5)
    assert (report.attachable, report.fits) == (True, False)

    supabase.sql(*report.sql["admit_iceberg"])
    assert "need created_by set" in supabase.check().verdict
    report = supabase.check(supabase.mapping())
    assert report.verdict == "It fits, and storage_backend admits iceberg."
    assert {"append", "drop", "read flags", "stamp", "new tenant"} < set(report.trials.passed)
    assert json.loads(json.dumps(report.to_json()))["iceberg"]["matched"] == 3


@pytest.mark.slow
def test_each_write_that_the_database_refuses_is_named(supabase):
    mapping = supabase.mapping()
    supabase.sql(
        "CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
        " CREATE TABLE approved (name text PRIMARY KEY)"
    )
    ways = {
        "TRUNCATE dataset_rows; ALTER TABLE dataset_rows ADD org text NOT NULL": (
            "append",
            '"org"',
        ),
        "ALTER TABLE datasets ADD CONSTRAINT stays CHECK (deleted_at IS NULL) NOT VALID": (
            "drop",
            "stays",
        ),
        "CREATE TRIGGER keep BEFORE DELETE ON dataset_rows"
        " FOR EACH ROW EXECUTE FUNCTION swallow()": ("delete", "discarded"),
        "ALTER TABLE workspaces ADD CONSTRAINT later FOREIGN KEY (slug) REFERENCES approved"
        " DEFERRABLE INITIALLY DEFERRED NOT VALID": ("new tenant", "later"),
    }
    for alter, (write, cause) in reversed(ways.items()):
        assert write in supabase.check(mapping).trials.passed
        supabase.sql(alter)
        report = supabase.check(mapping)
        assert cause in said(report.trials.refused)[write]
        assert "would refuse" in report.verdict


@pytest.mark.slow
def test_values_that_a_constraint_refuses_are_admitted_by_the_printed_sql(supabase):
    supabase.sql(
        "ALTER TABLE datasets DROP deleted_at; DELETE FROM lakehouse_write_flags;"
        " ALTER TABLE lakehouse_write_flags ALTER dataset_id SET NOT NULL,"
        " ADD CONSTRAINT only_off CHECK (mode = 'off')"
    )
    mapping = supabase.mapping()
    assert said(supabase.check(mapping).trials.refused).keys() == {"drop", "write flags"}
    untried = supabase.check(mapping, writes=False)
    assert (untried.trials, untried.refuses_writes) == (None, True)

    supabase.admit("govern", mapping)
    supabase.admit("govern", mapping)
    assert check(address_of(supabase.governor_url), mapping).fits


@pytest.mark.slow
def test_an_observer_sees_every_row_by_its_policies_and_tries_no_write(supabase):
    mapping, observer = supabase.mapping(), address_of(url("carbon_observer", "theirs"))
    supabase.admit("observe", mapping)
    report = check(observer, mapping)
    assert (report.sample.sampled, report.trials) == (5, None)
    assert said(report.unchecked).keys() == {"writes"}

    run("theirs", "ALTER ROLE carbon_observer SET default_transaction_read_only = on")
    assert said(check(observer, mapping).unchecked).keys() == {"writes", "TEMPORARY"}

    supabase.sql("CREATE POLICY live ON datasets AS RESTRICTIVE USING (deleted_at IS NULL)")
    report = check(observer, mapping)
    assert "Row security" in said(report.fit.problems)["tables.datasets"]
    assert "BYPASSRLS" in report.sql["observe"][-1]


def test_unreadable_datasets_and_shared_names_are_listed_without_their_values(supabase):
    supabase.dataset("rota", [{"id": "1.5 secret"}])
    supabase.dataset("mapa", [{"g": 1}], columns=[{"name": "g", "type": "geometry"}])
    supabase.dataset("clientes")
    report = supabase.check()
    why = {key.split()[0]: says for key, says in said(report.sample.unreadable).items()}
    assert why.keys() == {"rota", "mapa"}
    assert "column id" in why["rota"]
    assert "secret" not in json.dumps(report.to_json())
    assert "2 datasets" in said(report.fit.warnings)["clientes"]


@pytest.mark.slow
def test_a_wrong_template_or_seal_is_named_with_the_right_one(supabase):
    mapping = supabase.mapping()

    def faults(right, wrong):
        assert right in mapping
        report = supabase.check(mapping.replace(right, wrong), writes=False)
        assert "does not fit" in report.verdict
        return said(report.faults)

    [(key, says)] = faults("ds_{id_snake}", "t_{id_hex}").items()
    assert (key, "3 of 3" in says, TEMPLATE in says) == ("iceberg.names", True, True)
    for right, wrong in (('"iceberg_native"', '"iceberg-native"'), ('["sink"]', '["to", "sink"]')):
        [(key, says)] = faults(right, wrong).items()
        assert (key, 'Theirs have "iceberg_native" at sink' in says) == ("seal", True)
    too_broad = faults('["sink"]\nvalue = "iceberg_native"', '["source"]\nvalue = "upload"')
    assert too_broad.keys() == {"seal"}


def test_a_seal_in_other_words_is_told_from_what_natives_have_in_common(supabase):
    supabase.sql(
        """UPDATE dataset_transactions SET metadata = '{"source": "upload", "motor": "directo"}'"""
        " WHERE metadata ? 'sink'"
    )
    report = supabase.check()
    assert 'Theirs have "directo" at motor' in said(report.faults)["seal"]
    assert supabase.check(f'confirmed = ["seal"]\n{report.mapping}').faults == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "template",
    ["datasets.t_{id_hex}", "lago.{workspace}.{name}", "p_{project_id_snake}.{id}"],
)
def test_a_second_template_is_inferred_from_the_catalog(supabase, template):
    mapping, (_, project, shared) = supabase.mapping(), supabase.tenants["norte"]
    id_ = supabase.dataset("antiguo", metadata=SEALED)
    assert supabase.check(mapping, writes=False).faults == []  # It may truly have lost its table.
    words = {"id": id_, "id_hex": id_.hex, "workspace": "norte", "name": "antiguo"}
    *levels, name = template.format(**words, project_id_snake=str(project).replace("-", "_")).split(
        "."
    )
    supabase.table(TableRef(shared.id, tuple(levels), name), ROWS)
    assert template in said(supabase.check(mapping, writes=False).faults)["iceberg.names"]
    assert Mapping.parse(supabase.mapping()).iceberg.names == [TEMPLATE, template]


def test_a_wrong_prefix_is_named(supabase):
    mapping = supabase.mapping()
    typo = "UPDATE carbon.catalog_warehouse SET key_prefix = 'warehuose/' WHERE name = 'lakehouse'"
    run("carbon", typo)
    [fault] = supabase.check(mapping, writes=False).faults
    assert fault.key == "prefix"
    assert "Carbon has warehuose/, but its tables lie under warehouse/" in fault.says


@pytest.mark.slow
@pytest.mark.parametrize("admitted", ["'postgres'", "'postgres', 'iceberg'"])
def test_the_printed_sql_admits_every_backend_that_carbon_writes(supabase, admitted):
    mapping = supabase.mapping()
    supabase.sql(
        "ALTER TABLE datasets DROP CONSTRAINT datasets_storage_backend_check,"
        f" ADD CHECK (storage_backend IN ({admitted})) NOT VALID;"
        " DELETE FROM datasets WHERE storage_backend <> 'postgres'"
    )
    report = supabase.check(mapping)
    assert "birth of a volume" in said(report.trials.refused)

    supabase.sql(*report.sql["admit_values"], *report.sql["admit_iceberg"])
    assert supabase.check(mapping).fits


def test_the_applications_word_for_committed_is_guessed_or_asked_for(supabase):
    supabase.sql(
        "ALTER TABLE dataset_transactions DROP CONSTRAINT dataset_transactions_status_check;"
        " UPDATE dataset_transactions SET status = 'confirmada' WHERE status = 'COMMITTED'"
    )
    mapping = supabase.mapping()
    assert 'committed = "confirmada"' in mapping

    supabase.sql("UPDATE dataset_transactions SET status = 'firme' WHERE status = 'confirmada'")
    report = supabase.check(mapping)
    assert not report.attachable
    assert "'firme'" in said(report.fit.problems)["tables.dataset_transactions.values.status"]
    assert report.faults == []  # The seal is not to blame.
