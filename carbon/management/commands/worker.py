from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser

from carbon import services
from carbon.management.service import ServiceCommand, positive


class Command(ServiceCommand):
    help = "Run censuses, syncs, long decisions and notices. Start as many as you need."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--processes",
            type=positive,
            default=settings.WORKER_PROCESSES,
            help="tasks at once (%(default)s)",
        )

    def service(self, **options: Any) -> services.Service:
        return services.worker(options["processes"])
