from typing import Any

from carbon import services
from carbon.management.service import ServiceCommand


class Command(ServiceCommand):
    help = "Tell the workers, every few seconds, to start what is due."

    def service(self, **options: Any) -> services.Service:
        return services.scheduler()
