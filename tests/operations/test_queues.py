"""The control queue, the work queue, and the periodic tasks that beat sends to them."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import psycopg
import pytest
import time_machine
from celery.worker import consumer
from django.utils import timezone

from carbon.celery import app
from carbon.local.children import Child
from carbon.postgres.budget import Budget
from carbon.worker import Consumer
from governance import jobs, tasks
from governance.models import Canary, Heartbeat, Installation, LeasedObject, Port, Replay
from tests.support.estate import sql
from tests.support.legacy import decide, mirror_of
from tests.support.servers import postgres
from tests.support.stack import CARBON


@pytest.fixture
def start(planes, tmp_path):
    """Runs a `carbon` command within 15 connections, until the test ends."""
    variables = {"CARBON_HOME": str(tmp_path), "CARBON_DATABASE_CONNECTIONS": "15"}

    def start(*arguments):
        log, env = tmp_path / f"{'-'.join(arguments)}.log", os.environ | variables
        child = Child(
            arguments[0], [*CARBON, *arguments], log=log, env=env, stdout=subprocess.DEVNULL
        )
        running.callback(child.kill)
        return child

    with ExitStack() as running:
        yield start


def logged(child, pattern):
    lines = map(json.loads, child.log.read_text().split("\n")[:-1])
    return [line for line in lines if re.search(pattern, line["message"])]


def waiting(queue):
    with app.connection_for_read() as broker:
        return broker.default_channel.queue_declare(queue).message_count


def test_beat_sends_each_periodic_task_at_its_interval_and_lets_it_expire_after_one():
    scheduled = {entry["task"]: entry["schedule"] for entry in app.conf.beat_schedule.values()}

    assert scheduled["carbon.step_canaries"] == 5
    assert scheduled == {name: task.expires for name, task in app.tasks.items() if task.expires}


def test_a_consumer_that_has_lost_the_broker_hands_nothing_back(planes, monkeypatch):
    """Fails if kombu stops heeding `do_restore`, or Celery drops the method that sets it."""
    monkeypatch.setattr(consumer.Consumer, "on_connection_error_after_connected", Mock())

    def left_waiting(*, lost):
        jobs.enqueue("judge_observations")
        with app.connection_for_read() as broker:
            assert app.amqp.queues[jobs.Queue.WORK](broker.default_channel).get()
            if lost:
                ours = Consumer.__new__(Consumer)
                ours.task_consumer = app.amqp.TaskConsumer(broker.default_channel)
                ours.on_connection_error_after_connected(ConnectionError())
        return waiting(jobs.Queue.WORK)

    assert (left_waiting(lost=True), left_waiting(lost=False)) == (0, 1)


@pytest.mark.parametrize(
    ("limit", "web", "work"), [(12, 4, 1), (15, 7, 1), (18, 7, 2), (32, 15, 4)]
)
def test_a_limit_on_connections_leaves_a_process_for_the_control_queue(limit, web, work):
    shares = Budget.divide(limit, web_processes=1, threads=16)

    assert (shares.web.total, shares.worker_processes) == (web, work)


def test_work_that_waits_for_a_busy_worker_is_not_sent_again_at_every_turn(estate):
    Replay.objects.create(port="export", requester=estate.owner)

    for _ in range(3):
        tasks.send_unfinished_replays()
    assert waiting(jobs.Queue.WORK) == 1

    with time_machine.travel(timezone.now() + timedelta(minutes=1)):
        tasks.send_unfinished_replays()
        assert waiting(jobs.Queue.WORK) == 2

        app.control.purge()
        tasks.send_unfinished_replays()
        assert waiting(jobs.Queue.WORK) == 1


@pytest.mark.slow
def test_a_canary_rolls_back_and_a_lease_is_renewed_while_long_tasks_hold_every_process(
    estate, start, store_outage
):
    Port.objects.create(name="export")
    Installation.objects.update(phase="P3")
    mirror = mirror_of(estate, [{"id": 1}])
    decide(estate, "port-mode", port="export", steps=[100])
    lease = {"objects": [str(estate.create().id)]}
    app.control.purge()
    replays = [Replay.objects.create(port="other", requester=estate.owner) for _ in range(3)]

    with psycopg.connect(postgres.url()) as obstacle:
        obstacle.execute("SELECT FROM carbon.governance_replay FOR UPDATE")
        for replay in replays:
            jobs.enqueue("run_replay", replay.id)
        worker, scheduler = start("worker", "--processes=2"), start("scheduler")
        worker.wait_until(lambda: len(sql("SELECT 1 FROM pg_locks WHERE NOT granted")) == 2)

        assert estate.open(mirror, "export").read(limit=1).served_from == "iceberg"
        with store_outage():
            estate.open(mirror, "export").read(limit=1)
        worker.wait_until(Canary.objects.filter(state="rolled-back").exists)
        assert estate.open(mirror, "export").read(limit=1).served_from == "postgres"

        estate.api().post("/leases", lease)
        worker.wait_until(LeasedObject.objects.filter(expires_at__isnull=False).exists)
        first = LeasedObject.objects.get().ciphertext
        LeasedObject.objects.update(renew_at=timezone.now())
        worker.wait_until(lambda: LeasedObject.objects.get().ciphertext != first)

        worker.wait_until(lambda: not Heartbeat.silent())
        assert set(Replay.objects.values_list("state", flat=True)) == {"queued"}
        assert not logged(worker, "step_canaries|sweep_leases")

        scheduler.stop()
        os.kill(worker.pid, signal.SIGTERM)
        [control] = {line["pid"] for line in logged(worker, "renew_lease")}
        worker.wait_until(lambda: not Path(f"/proc/{control}").exists())

    worker.finish()  # The two that had begun were left to end, and the status is 0.
    assert Replay.objects.filter(finished_at__isnull=False).count() >= 2


@pytest.mark.slow
def test_a_worker_for_one_queue_leaves_the_other_and_replaces_a_killed_process(estate, start):
    control = start("worker", "--queue=control")
    control.wait_until(lambda: logged(control, r" ready\."))
    os.kill(logged(control, r" ready\.")[0]["pid"], signal.SIGKILL)
    control.wait_until(lambda: len(logged(control, r" ready\.")) == 2)

    jobs.enqueue("judge_observations")
    jobs.enqueue("tick")
    control.wait_until(lambda: "tick" in Heartbeat.ages())
    assert (waiting(jobs.Queue.WORK), "worker" in Heartbeat.ages()) == (1, False)
    control.stop()

    jobs.enqueue("tick")
    app.send_task("carbon.tick", queue="celery")  # As an earlier release left one.
    work = start("worker", "--queue=work")
    work.wait_until(lambda: logged(work, "judge_observations") and not waiting(jobs.Queue.WORK))
    work.wait_until(lambda: "worker" in Heartbeat.ages())
    work.stop()
    assert waiting(jobs.Queue.CONTROL) == 1
    assert {line["level"] for line in logged(work, "carbon")} == {"info"}
