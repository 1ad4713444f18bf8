"""`carbon web`, `worker` and `scheduler`, each by itself, on servers that they did not start."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import pytest
import requests

from carbon.local.children import Child
from carbon.local.ports import LOOPBACK, free_ports
from carbon.local.servers import answers
from governance.access.tokens import issue_token
from governance.models import Census, Clock, Heartbeat
from tests.operations.receivers import PATH_TOKEN, SECRET
from tests.operations.scrapes import samples
from tests.support.servers import minio, postgres, valkey
from tests.support.stack import CARBON

pytestmark = pytest.mark.slow


def lines(child):
    """Fails on any line that is not JSON. The last may be half written."""
    return [json.loads(line) for line in child.log.read_text().split("\n")[:-1]]


def test_several_web_and_worker_processes_make_one_installation(estate, hook, tmp_path):
    [port] = free_ports(1)
    address, token = f"http://{LOOPBACK}:{port}", issue_token(estate.owner, "t", actor=estate.owner)
    variables = {"CARBON_WORKERS": "2", "CARBON_NOTIFY_HOOK": hook.webhook, "CARBON_URL": address}
    variables |= {"CARBON_HOME": str(tmp_path)}

    def start(name, *arguments):
        log, env = tmp_path / f"{name}.log", os.environ | variables
        # Logs go to stderr. Celery says goodbye on stdout.
        child = Child(name, [*CARBON, *arguments], log=log, env=env, stdout=subprocess.DEVNULL)
        running.callback(child.kill)
        return child

    def call(method, path, request_id="", **options):
        headers = {"Authorization": f"Bearer {token}", "X-Request-Id": request_id}
        return requests.request(method, address + path, headers=headers, **options)

    def goes_silent(child, *, heard):
        child.stop()
        Heartbeat.objects.update(at=Clock() - timedelta(days=1))
        web.wait_until(lambda: Heartbeat.ages()[heard] < timedelta(days=1))
        scraped = samples(call("GET", "/metrics").text)
        return [p for p in ("worker", "scheduler") if scraped["heartbeat_age_seconds", p] >= 86_400]

    with ExitStack() as running:
        web, scheduler = start("web", "web", f"--port={port}"), start("scheduler", "scheduler")
        workers = [start(f"worker{n}", "worker", "--processes=2") for n in range(2)]
        web.wait_until(lambda: answers(port, "/readyz"), seconds=300)
        for worker in workers:
            worker.wait_until(lambda worker=worker: " ready." in worker.log.read_text(), 300)
        scheduler.wait_until(lambda: Census.objects.measured().exists(), seconds=300)
        scheduler.wait_until(lambda: not Heartbeat.silent())

        # A request's id follows it into the task that it sends.
        body = {"kind": "set-role", "params": {"person": "viewer", "role": "owner"}, "reason": "r"}
        assert call("POST", "/api/v1/decisions", "the-proposal", json=body).status_code == 201
        web.wait_until(lambda: hook.posts)
        assert hook.posts[0].is_signed_with(SECRET)
        assert hook.posts[0].json["data"]["url"].startswith(f"{address}/decisions/")
        web.wait_until(
            lambda: any(
                line.get("request_id") == "the-proposal" and "deliver_notices" in line["message"]
                for worker in workers
                for line in lines(worker)
            )
        )

        # Whichever process answers a scrape counts the requests of both.
        sent = []

        def both_have_served():
            with ThreadPoolExecutor(4) as threads:
                sent.extend(threads.map(lambda _: call("GET", "/api/v1/ports"), range(8)))
            return len({x["pid"] for x in lines(web) if x.get("route") == "/api/v1/ports"}) == 2

        web.wait_until(both_have_served)
        for _ in range(6):
            scraped = samples(call("GET", "/metrics").text)
            assert scraped["http_requests_total", "GET", "/api/v1/ports", "200"] == len(sent)

        assert goes_silent(scheduler, heard="worker") == ["scheduler"]
        scheduler = start("scheduler", "scheduler")
        workers[0].stop()
        assert goes_silent(workers[1], heard="scheduler") == ["worker"]

        web.stop()
        said = str([lines(child) for child in (web, scheduler, *workers)])
    for secret in (token, PATH_TOKEN, postgres.password, valkey.password, minio.password):
        assert secret not in said


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["worker"], {"CARBON_BROKER_URL": ""}, "Set CARBON_BROKER_URL."),
        (["scheduler"], {"CARBON_NOTIFY_X": "pigeon://coop"}, "CARBON_NOTIFY_X is not valid."),
        (["web", f"--port={postgres.port}"], {}, "Cannot listen on"),
    ],
)
def test_a_service_that_cannot_work_says_why_and_does_not_start(
    planes, arguments, variables, message
):
    done = subprocess.run(
        [*CARBON, *arguments], env=os.environ | variables, capture_output=True, text=True
    )

    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert message in done.stderr
