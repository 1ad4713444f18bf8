from django.apps import AppConfig


class CarbonConfig(AppConfig):
    name = "carbon"

    def ready(self) -> None:
        # Whatever enqueues work must find the configured application as Celery's default.
        from carbon import celery, checks  # noqa: F401
