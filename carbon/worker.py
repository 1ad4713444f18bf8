"""Runs a Celery worker for each queue, so that long tasks cannot take the control queue's process.

`python -m carbon.worker QUEUE=PROCESSES...` imports Carbon once and forks the workers. It passes
on the signals that stop them, and replaces one that is killed.
"""

import logging
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from celery.platforms import set_pdeathsig  # type: ignore[attr-defined]
from celery.worker import consumer

from carbon.celery import app
from governance.jobs import Queue

logger = logging.getLogger("carbon.worker")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# Where the CPU is short, requests and the control queue get nine times as much of it.
WORK_NICE = 10


class Consumer(consumer.Consumer):
    """The worker's link to the broker, as `CELERY_WORKER_CONSUMER` names it."""

    task_consumer: Any

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Hands no message back to a broker that is gone, which would end the worker.

        No setting does this. Celery and kombu document neither this method nor `do_restore`, so
        pyproject.toml bounds their versions.
        """
        if self.task_consumer:
            self.task_consumer.channel.do_restore = False
        super().on_connection_error_after_connected(exc)


class Supervisor:
    def __init__(self) -> None:
        self.workers: dict[BaseProcess, list[str]] = {}
        self.stopping = False

    def start(self, options: list[str]) -> None:
        process = multiprocessing.get_context("fork").Process(target=_serve, args=[options])
        process.start()
        self.workers[process] = options

    def stop(self, number: int = signal.SIGTERM, frame: object = None) -> None:
        """Passes a signal on, SIGINT as SIGTERM: after Ctrl-C, a second would cut tasks short."""
        self.stopping = True
        for process in self.workers:
            if process.pid and process.is_alive():
                os.kill(process.pid, number if number == signal.SIGQUIT else signal.SIGTERM)

    def watch(self) -> int:
        """Replaces killed workers, and returns the exit status once every worker has ended."""
        status = 0
        while self.workers:
            # With a time-out, because a worker's own children may hold its sentinel open.
            wait([process.sentinel for process in self.workers], timeout=1)
            for process in [each for each in self.workers if not each.is_alive()]:
                options, code = self.workers.pop(process), process.exitcode or 0
                status = max(status, code)
                if code < 0 and not self.stopping:
                    logger.error("Worker %s ended with signal %s.", process.pid, -code)
                    time.sleep(1)
                    if not self.stopping:
                        self.start(options)
                elif not self.stopping:
                    self.stop()
        return status


def _serve(options: list[str]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    set_pdeathsig("SIGKILL")  # Ends with the supervisor, as Celery's own children do with it.
    if f"--queues={Queue.WORK}" in options:
        os.nice(WORK_NICE)
    level = logging.getLevelName(logging.getLogger().level)
    ours = [f"--loglevel={level}", f"--hostname={os.getpid()}@%h"]
    app.worker_main(["--quiet", "worker", "--without-mingle", "--without-gossip", *ours, *options])


def main(arguments: list[str]) -> int:
    app.loader.import_default_modules()
    supervisor = Supervisor()
    for queue, processes in (argument.split("=") for argument in arguments):
        if queue == Queue.WORK:
            supervisor.start([f"--queues={queue}", f"--concurrency={processes}"])
            continue
        # Solo, because the prefork pool opens new database connections for every task. With no
        # heartbeat, so that the overview says when no worker serves the work queue.
        for _ in range(int(processes)):
            supervisor.start([f"--queues={queue}", "--pool=solo", "-c1", "--without-heartbeat"])
    for number in STOP_SIGNALS:
        signal.signal(number, supervisor.stop)
    return supervisor.watch()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
