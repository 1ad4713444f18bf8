"""The worker's link to the broker, as `worker_consumer` names it."""

from typing import Any

from celery.worker import consumer


class Consumer(consumer.Consumer):
    task_consumer: Any

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Hands no message back to a broker that is gone. The tick sends what is still due."""
        if self.task_consumer:
            self.task_consumer.channel.do_restore = False
        super().on_connection_error_after_connected(exc)
