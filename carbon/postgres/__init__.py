"""Django's backend for PostgreSQL, as `ENGINE` names it."""
