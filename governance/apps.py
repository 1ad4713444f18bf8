from django.apps import AppConfig


class GovernanceConfig(AppConfig):
    name = "governance"

    def ready(self) -> None:
        # Importing a kind of decision registers it.
        from governance import repairs, rollout, stewardship  # noqa: F401
