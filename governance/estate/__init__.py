"""The estate's tables as PostgreSQL has them, where the ORM does not reach."""
