"""The estate's tables in plain SQL, where the ORM does not reach."""
