import json
import os
import signal

import psycopg
import pytest

from governance import jobs
from governance.census.runs import request_census
from governance.models import Census
from tests.support.estate import sql
from tests.support.servers import postgres, stopped, valkey

pytestmark = pytest.mark.slow


def test_a_worker_outlives_a_broker_that_is_lost_in_the_middle_of_a_task(estate, worker):
    def said(words):
        return worker.log.read_text().count(words)

    worker.restart("--pool=prefork", "--concurrency=2")
    with psycopg.connect(postgres.url()) as obstacle:
        obstacle.execute("LOCK governance_censuspart")
        census = request_census(actor=estate.owner)
        worker.wait_until(lambda: sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        connected = said("Connected to")
        with stopped(valkey):
            worker.wait_until(lambda: said("Connection to broker lost"))
        worker.wait_until(lambda: said("Connected to") > connected)

    worker.wait_until(Census.objects.filter(id=census.id, state="complete").exists)


def test_the_death_of_a_child_is_logged_as_json(worker):
    def logged(words):
        worker.wait_until(lambda: words in worker.log.read_text())
        [line] = [each for each in worker.log.read_text().splitlines() if words in each]
        return json.loads(line)

    worker.restart("--pool=prefork", "--concurrency=1", CARBON_LOG_FORMAT="json")
    jobs.enqueue("judge_observations")

    os.kill(logged("succeeded")["pid"], signal.SIGKILL)

    assert logged("exited with 'signal 9")["level"] == "error"


def test_no_request_waits_for_a_broker_that_is_away(estate, monkeypatch):
    pauses = []
    monkeypatch.setattr("kombu.utils.functional.sleep", pauses.append)
    with stopped(valkey):
        answers = [estate.api(estate.owner).post("/censuses").status_code for _ in range(3)]

    assert (answers, pauses) == ([202] * 3, [])
