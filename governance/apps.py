from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created


class GovernanceConfig(AppConfig):
    name = "governance"

    def ready(self) -> None:
        # Importing a kind of decision registers it.
        from governance import repairs, rollout, stewardship  # noqa: F401
        from governance.estate.attachment import on_connect
        from governance.notices.destinations import check_destinations
        from governance.repairs import purge  # noqa: F401
        from governance.retention.limits import check_retention

        connection_created.connect(on_connect)
        checks.register(check_destinations, "settings")
        checks.register(check_retention, "settings")
