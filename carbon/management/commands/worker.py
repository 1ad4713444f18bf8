from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser

from carbon import services
from carbon.services import ServiceCommand, positive


class Command(ServiceCommand):
    help = "Run censuses, syncs, long decisions and notices. Start as many as you need."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--queue",
            choices=["work", "control"],
            help="serve only this queue (both, with one more process for the control queue)",
        )
        parser.add_argument(
            "--processes",
            type=positive,
            help=f"tasks at once ({settings.WORKER_PROCESSES}, or 1 with --queue=control)",
        )

    def service(self, **options: Any) -> services.Service:
        queue, processes = options["queue"], options["processes"]
        if queue == "control":
            return services.worker(work=0, control=processes or 1)
        work = processes or settings.WORKER_PROCESSES
        return services.worker(work=work, control=0 if queue else 1)
