"""The migration from PostgreSQL to Iceberg: its phases, canaries and kinds of decision."""
