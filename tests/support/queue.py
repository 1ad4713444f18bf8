"""Two ways to run what was sent to the broker: in this process, or in a real worker."""

import os
import sys

import pytest
from django.core.cache import cache

from carbon.celery import app
from carbon.local.children import Child
from governance import jobs


def tick():
    """Runs every periodic task once, here and now. What they send waits for `queue.drain()`."""
    app.loader.import_default_modules()
    cache.clear()  # As if it were long since they last ran.
    for task in list(app.tasks.values()):
        if jobs.is_periodic(task):
            task()


class Queue:
    def drain(self, limit=1000):
        """Run each waiting task, and those that it sends, in order. Returns their names.

        A task's error is raised here. A countdown is not waited for.
        """
        app.loader.import_default_modules()
        names = []
        with app.connection_for_read() as connection:
            queues = [app.amqp.queues[name](connection.default_channel) for name in jobs.Queue]
            options = {"no_ack": True, "accept": ["application/json"]}
            while message := next(filter(None, (each.get(**options) for each in queues)), None):
                assert len(names) < limit, f"Tasks keep sending tasks: {names[-5:]}"
                names.append(message.headers["task"])
                args, kwargs, _ = message.decode()
                app.tasks[names[-1]].apply(args, kwargs, task_id=message.headers["id"], throw=True)
        return names


class Worker:
    """Reads its settings from the environment, so the `settings` fixture does not reach it."""

    def __init__(self, log):
        self.log = log

    def start(self, *options, **environment):
        command = [sys.executable, "-m", "celery", "-A", "carbon.celery", "worker"]
        command += ["--pool=solo", "--loglevel=INFO", "--without-mingle", "--without-gossip"]
        starts = self._starts()
        self.child = Child(
            "the worker", [*command, *options], log=self.log, env=os.environ | environment
        )
        self.child.wait_until(lambda: self._starts() > starts)

    def kill(self):
        """SIGKILL, as in a crash."""
        self.child.kill()

    def restart(self, *options, **environment):
        self.kill()
        self.start(*options, **environment)

    def wait_until(self, condition, seconds=180):
        """Fails with the end of the worker's log if it dies or time runs out."""
        self.child.wait_until(condition, seconds)

    def _starts(self):
        return self.log.read_text().count(" ready.") if self.log.exists() else 0


@pytest.fixture
def queue(planes):
    return Queue()


@pytest.fixture
def worker(planes, tmp_path):
    worker = Worker(tmp_path / "worker.log")
    try:
        worker.start()
        yield worker
    finally:
        worker.kill()
