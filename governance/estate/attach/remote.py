"""Links Carbon's own database to an observed estate, by postgres_fdw."""

import json

from governance.estate.attach.expected import EVENTS
from governance.estate.attach.fit import TEXT, Fit
from governance.estate.attach.introspection import Address, Session
from governance.estate.raw_sql import identifier, literal

REMOTE = "carbon_remote"
_SECRETS = ("user", "password", "sslpassword")

# The password travels as COPY data, and an error is raised anew without the statement that held
# it. Either would otherwise reach the server's log.
_USER_MAPPING = f"""
    DO $$ BEGIN
        EXECUTE format('CREATE USER MAPPING FOR CURRENT_USER SERVER {REMOTE} OPTIONS (%s)', (
            SELECT string_agg(format('%I %L', key, value), ', ')
            FROM pg_temp.login, jsonb_each_text(options)
        ));
    EXCEPTION WHEN OTHERS THEN
        RAISE 'the login could not be stored (SQLSTATE %)', SQLSTATE;
    END $$
"""
_ADDRESS = f"""
    SELECT option_name, option_value
    FROM pg_foreign_server s JOIN pg_user_mappings m ON m.srvid = s.oid,
         pg_options_to_table(s.srvoptions || m.umoptions)
    WHERE s.srvname = '{REMOTE}' AND m.usename = current_user AND option_name <> 'fetch_size'
"""


def link(own: Session, address: Address, fit: Fit) -> None:
    own.execute("CREATE EXTENSION IF NOT EXISTS postgres_fdw")
    own.execute(f"DROP SERVER IF EXISTS {REMOTE} CASCADE; CREATE SCHEMA IF NOT EXISTS {REMOTE}")
    server = {"connect_timeout": "10", "application_name": "carbon", "fetch_size": "2000"}
    server |= {name: str(value) for name, value in address.items() if name not in _SECRETS}
    # Even a role that may write cannot through this link.
    server["options"] = "-c default_transaction_read_only=on"
    own.execute(f"CREATE SERVER {REMOTE} FOREIGN DATA WRAPPER postgres_fdw {_options(server)}")
    own.execute("CREATE TEMP TABLE login (options jsonb) ON COMMIT DROP")
    with own.cursor().copy("COPY pg_temp.login FROM STDIN") as copy:
        copy.write_row([json.dumps({name: address[name] for name in _SECRETS if name in address})])
    own.execute(_USER_MAPPING)
    for name, match in fit.matches.items():
        if name != EVENTS:
            columns = {
                f"{identifier(each.name)} {'text' if each.base in (*TEXT, 'enum') else each.base}"
                for each in match.columns.values()
            }
            place = {"schema_name": match.theirs.schema, "table_name": match.theirs.name}
            own.execute(
                f"CREATE FOREIGN TABLE {REMOTE}.{name} ({', '.join(sorted(columns))})"
                f" SERVER {REMOTE} {_options(place)}"
            )


def linked_address(own: Session) -> Address:
    """Returns where the link leads, with the password. It is empty if there is no link."""
    address = dict(own.execute(_ADDRESS).fetchall())
    address.pop("options", None)
    return address


def _options(options: dict[str, str]) -> str:
    pairs = (f"{identifier(name)} {literal(value)}" for name, value in options.items())
    return f"OPTIONS ({', '.join(pairs)})"
