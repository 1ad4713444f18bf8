from django.apps import AppConfig
from django.db.backends.signals import connection_created


class GovernanceConfig(AppConfig):
    name = "governance"

    def ready(self) -> None:
        # Importing a kind of decision registers it.
        from governance import repairs, rollout, stewardship  # noqa: F401
        from governance.estate.attachment import on_connect
        from governance.repairs import purge  # noqa: F401

        connection_created.connect(on_connect)
