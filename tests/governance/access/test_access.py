from datetime import timedelta

import pytest
import time_machine
from django.db import DatabaseError
from django.utils import timezone

from governance.access import tokens
from governance.access.grants import grant, revoke
from governance.access.principals import change_principal, create_principal, set_password
from governance.access.privileges import holds, visible_datasets
from governance.datasets.tenants import create_schema
from governance.models import AccessEvent, ApiToken
from governance.refusals import Forbidden, Unauthenticated
from tests.support.estate import sql


@pytest.fixture
def reader(estate):
    return create_principal("reader", "service", actor=estate.owner)


@pytest.mark.parametrize("level", range(4))
def test_privileges_are_inherited_downward(estate, reader, level):
    dataset = estate.create(storage_backend="postgres")
    scopes = [estate.east, dataset.schema.catalog, dataset.schema, dataset]

    grant(reader, ["TABLE_READ_DATA"], scopes[level], actor=estate.owner)

    assert [holds(reader, "TABLE_READ_DATA", s) for s in scopes] == [n >= level for n in range(4)]
    assert not holds(reader, "TABLE_WRITE_DATA", dataset)
    assert list(visible_datasets(reader)) == [dataset]


def test_a_grant_does_not_reach_a_neighbour(estate, reader):
    dataset = estate.create(storage_backend="postgres")
    other = create_schema(dataset.schema.catalog, "other", actor=estate.app)

    grant(reader, ["DESCRIBE"], other, actor=estate.owner)

    assert not visible_datasets(reader).exists()


def test_members_hold_what_an_active_group_holds(estate, reader):
    team = create_principal("team", "group", actor=estate.owner)
    grant(team, ["CREATE"], estate.east, actor=estate.owner)
    change_principal(reader, role="", is_active=True, groups=[team], actor=estate.owner)
    assert holds(reader, "CREATE", estate.east)

    change_principal(team, role="", is_active=False, groups=[], actor=estate.owner)
    assert not holds(reader, "CREATE", estate.east)


def test_a_role_describes_everything_and_reads_nothing(estate):
    dataset = estate.create(storage_backend="postgres")

    assert holds(estate.viewer, "DESCRIBE", dataset)
    assert not holds(estate.owner, "TABLE_READ_DATA", dataset)


def test_manage_grants_and_revokes_only_within_its_scope(estate, reader):
    grant(reader, ["DESCRIBE"], estate.east, actor=estate.app)

    with pytest.raises(Forbidden):
        grant(reader, ["DESCRIBE"], estate.west, actor=estate.app)
    with pytest.raises(Forbidden):
        revoke(reader.grants.get(), actor=estate.operator)
    revoke(reader.grants.get(), actor=estate.app)
    assert not reader.grants.exists()


def test_an_owner_cannot_make_remove_or_become_another_owner(estate):
    me, other = {"actor": estate.owner}, estate.second_owner
    for attempt in (
        lambda: create_principal("puppet", "person", role="owner", **me),
        lambda: change_principal(estate.viewer, role="owner", is_active=True, groups=[], **me),
        lambda: change_principal(other, role="owner", is_active=False, groups=[], **me),
        lambda: set_password(other, "correct horse battery", **me),
        lambda: tokens.issue_token(other, "borrowed", **me),
    ):
        with pytest.raises(Forbidden):
            attempt()


def test_a_token_is_stored_hashed_expires_and_is_revoked_at_once(estate):
    secret = tokens.issue_token(estate.app, "ci", lifetime=timedelta(days=1), actor=estate.owner)
    stored = sql(
        "SELECT t::text FROM governance_apitoken t"
        " UNION SELECT a::text FROM governance_auditrecord a"
    )

    assert tokens.authenticate(secret) == estate.app
    assert secret not in str(stored)
    with time_machine.travel(timezone.now() + timedelta(days=2)):  # noqa: SIM117
        with pytest.raises(Unauthenticated, match="expired"):
            tokens.authenticate(secret)
    tokens.revoke_token(ApiToken.objects.get(), actor=estate.owner)
    with pytest.raises(Unauthenticated, match="revoked"):
        tokens.authenticate(secret)


@pytest.mark.parametrize("table", ["governance_auditrecord", "access_events"])
def test_the_logs_are_append_only(estate, table):
    AccessEvent.objects.create(principal="p", action="mint", privilege="x", outcome="granted")

    for statement in ("UPDATE {} SET action = 'x'", "DELETE FROM {}", "TRUNCATE {}"):
        with pytest.raises(DatabaseError):
            sql(statement.format(table))


def test_carbons_tables_stay_out_of_the_estates_schema(planes):
    public = sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    crossing = sql(
        "SELECT conname FROM pg_constraint c JOIN pg_class t ON t.oid = c.confrelid"
        " WHERE c.connamespace <> t.relnamespace"
    )

    assert len(public) == 13
    assert crossing == []
