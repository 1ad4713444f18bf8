"""Kills each part of Carbon under load, then holds what it promised against what it has."""

import os
import random
import time
from collections import Counter
from contextlib import suppress

import pytest
from pyiceberg.exceptions import BadRequestError, RESTError

from tests.faults.cluster import PARTS, Cluster
from tests.faults.load import PATIENCE_SECONDS, Load

FAULTS = int(os.environ.get("FAULTS", "10"))
SEED = int(os.environ.get("SEED", "1"))

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(900 + 30 * FAULTS)]


def faults(chance):
    """Each part as often as any other, in a shuffled order."""
    victims = [PARTS[number % len(PARTS)] for number in range(FAULTS)]
    chance.shuffle(victims)
    return victims


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    chance = random.Random(SEED)
    with Cluster(tmp_path_factory.mktemp("faults")) as cluster:
        with Load(cluster) as load:
            for victim in faults(chance):
                time.sleep(chance.uniform(1, 4))
                cluster.kill(victim)
                time.sleep(chance.uniform(0, 1))
                cluster.start(victim)
        ledger = load.ledger
        print(  # noqa: T201
            f"\n{FAULTS} faults: {len(ledger.births)} births, "
            f"{sum(map(len, ledger.rows.values()))} writes, {len(ledger.approved)} decisions, "
            f"{ledger.credentials.total()} credentials. Retries: {dict(ledger.retries)}"
        )
        yield load


def test_every_request_was_answered_in_the_end(run):
    if run.errors:
        raise ExceptionGroup("Clients gave up.", run.errors)


def test_an_outage_was_never_called_an_internal_error(run):
    assert "internal" not in run.ledger.retries, run.cluster.failures()


def test_each_acknowledged_birth_exists_once_and_no_other(run):
    found = [(each["id"], each["name"]) for each in run.app.every("/objects?page_size=1000")]
    assert sorted(found) == sorted(run.ledger.births.items())


def test_each_acknowledged_write_is_there_once_and_no_refused_one(run):
    for table in run.ledger.births:
        check_rows(run, table)


def test_no_decision_was_applied_twice(run):
    records = run.owner.every("/audit?action=applied&page_size=1000")
    assert Counter(each["subject_id"] for each in records) == Counter(run.ledger.approved)


def test_every_credential_has_its_event(run):
    events = run.owner.every("/access-events?outcome=granted&page_size=1000")
    recorded = Counter(each["detail"].get("access_key_id") for each in events)
    assert run.ledger.credentials
    assert run.ledger.credentials - recorded == Counter()


def test_the_mirror_catches_up(run):
    def copied():
        with suppress(RESTError, BadRequestError):  # Engines are refused a mirror that lags.
            return run.open_table(run.mirror).scan().to_arrow()["id"].to_pylist()

    assert sorted(eventually(copied)) == sorted(run.ledger.rows[run.mirror])


def test_the_census_is_clean_once_small_files_are_compacted(run):
    """One-row appends outrun the hourly compaction."""
    found = open_findings(run)
    assert [each for each in found if each["kind"] != "small-files"] == []
    for table in {run.native, *(each["object"] for each in found)}:
        finish(run.app, f"/objects/{table}/compactions")
        check_rows(run, table)
    assert open_findings(run) == []


def check_rows(run, table):
    found = Counter(row["id"] for row in run.app.every(f"/objects/{table}/rows", "rows"))
    assert [number for number, times in found.items() if times > 1] == []
    assert found.keys() - run.ledger.doubtful[table] == run.ledger.rows[table]


def open_findings(run):
    finish(run.owner, "/censuses")
    return list(run.owner.every("/findings?state=open"))


def finish(client, path):
    path = f"{path}/{client.call('POST', path)['id']}"
    eventually(lambda: client.call("GET", path)["state"] not in ("queued", "running"))
    assert client.call("GET", path)["state"] == "complete", client.call("GET", path)


def eventually(result):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := result()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return found
