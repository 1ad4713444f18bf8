"""The checks that `carbon up` makes before it calls the stack ready."""

import os

import django
import psycopg
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connection
from kombu.exceptions import OperationalError as BrokerError
from redis import RedisError

from carbon.celery import app
from carbon.local.errors import StackError
from carbon.local.ports import LOOPBACK
from carbon.local.servers import answers


def load_settings() -> None:
    # Checked first: django-environ would print a URL that it does not know, password and all.
    if not os.environ["CARBON_DATABASE_URL"].startswith(("postgresql://", "postgres://")):
        raise StackError("CARBON_DATABASE_URL must start with postgresql://")
    try:
        django.setup()
    except (ImproperlyConfigured, ValueError) as error:
        raise StackError(f"A CARBON_* variable is not valid: {error}") from None
    if faults := checks.run_checks(tags=["settings"]):
        raise StackError("\n".join(str(fault.msg) for fault in faults))


def require_database() -> None:
    """Says why the database cannot be reached, where the pool would only report a timeout."""
    try:
        psycopg.connect(**{"connect_timeout": 10, **connection.get_connection_params()}).close()
    except psycopg.OperationalError as error:
        raise StackError(f"Cannot reach the database in CARBON_DATABASE_URL: {error}") from None


def is_migrated() -> bool:
    from carbon.health import migrations_state

    return migrations_state() == "ok"


def is_set_up(*, demo: bool) -> bool:
    """Whether `carbon setup` can be skipped. Never when attached, since it checks the views."""
    from carbon.demo import intent
    from governance.estate.attachment import current_mode
    from governance.models import Installation

    if current_mode() or not Installation.objects.exists():
        return False
    return not demo or intent.is_recorded()


def web_is_ready(port: int) -> bool:
    named = (host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*")
    return answers(port, "/readyz", host=next(named, LOOPBACK))


def require_broker() -> None:
    try:
        with app.connection_for_write(connect_timeout=10) as broker:
            broker.ensure_connection(max_retries=0)
    except (BrokerError, KeyError) as error:  # KeyError: an unknown scheme
        raise StackError(f"Cannot reach the broker in CARBON_BROKER_URL: {error}") from None


def worker_answers() -> bool:
    try:
        return bool(app.control.ping(timeout=0.3, limit=1))
    except (BrokerError, RedisError):
        return False


def all_are_heard() -> bool:
    from governance.models import Heartbeat

    try:
        return not Heartbeat.silent()
    except OperationalError:
        connection.close()
        return False


def census_has_ended() -> bool:
    from governance.models import Census

    try:
        return Census.objects.exclude(state__in=Census.UNFINISHED).exists()
    except OperationalError:
        connection.close()
        return False


def disconnect() -> None:
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
