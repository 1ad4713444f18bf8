from typing import Any

from carbon import services


class Command(services.ServiceCommand):
    help = "Send each periodic task to the workers, at its interval."

    def service(self, **options: Any) -> services.Service:
        return services.scheduler()
