"""Records that this database was given to the demo, before anything is built in it."""

from django.db import transaction

from governance.access import audit
from governance.models import Principal

ACTION = "demo-begun"


@transaction.atomic
def record() -> None:
    carbon = Principal.system()
    audit.record(ACTION, carbon, actor=carbon)


def is_recorded() -> bool:
    carbon = Principal.objects.filter(kind=Principal.Kind.SYSTEM).first()
    return carbon is not None and audit.timeline(carbon).filter(action=ACTION).exists()
