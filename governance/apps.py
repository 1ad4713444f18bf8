"""Registers the kinds of decision, and connects signals and checks, at start-up."""

from importlib import import_module
from pkgutil import iter_modules

from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created

# Where the kinds of decision are. `governance.decisions` says how to add one.
KIND_PACKAGES = (
    "governance.decisions.kinds",
    "governance.rollout.kinds",
    "governance.maintenance.kinds",
    "governance.planning.kinds",
)


class GovernanceConfig(AppConfig):
    name = "governance"

    def ready(self) -> None:
        from governance.estate.attachment import on_connect
        from governance.notices.destinations import check_destinations

        # Importing a kind of decision registers it.
        for kinds in map(import_module, KIND_PACKAGES):
            for module in iter_modules(kinds.__path__, f"{kinds.__name__}."):
                import_module(module.name)

        connection_created.connect(on_connect)
        checks.register(check_destinations, "settings")
