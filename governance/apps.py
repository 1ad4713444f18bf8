from importlib import import_module
from pkgutil import iter_modules

from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created


class GovernanceConfig(AppConfig):
    name = "governance"

    def ready(self) -> None:
        from governance.estate.attachment import on_connect
        from governance.notices.destinations import check_destinations

        # Importing a kind of decision registers it.
        for package in ("decisions", "rollout", "maintenance"):
            kinds = import_module(f"governance.{package}.kinds")
            for module in iter_modules(kinds.__path__, f"{kinds.__name__}."):
                import_module(module.name)

        connection_created.connect(on_connect)
        checks.register(check_destinations, "settings")
