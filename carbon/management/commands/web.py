import socket
from typing import Any

from django.core.management.base import CommandError, CommandParser

from carbon import services
from carbon.services import ServiceCommand, positive


class Command(ServiceCommand):
    help = "Serve the console and both APIs, in CARBON_WORKERS processes."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="where to listen (127.0.0.1)")
        parser.add_argument("--port", type=positive, default=8000, help="the port (8000)")

    def service(self, **options: Any) -> services.Service:
        host, port = options["host"], options["port"]
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:  # granian would share the port with another granian, and say nothing.
            socket.create_server((host, port), family=family).close()
        except (OSError, OverflowError) as error:
            raise CommandError(f"Cannot listen on {host}, port {port}: {error}") from None
        return services.web(host, port, "--respawn-failed-workers", "--workers-kill-timeout=25")
