from typing import Any

from carbon import services
from carbon.services import ServiceCommand


class Command(ServiceCommand):
    help = "Send each periodic task to the workers, at its interval."

    def service(self, **options: Any) -> services.Service:
        return services.scheduler()
