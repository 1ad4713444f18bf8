"""PostgreSQL over JSONB rows: the old way, kept as the control."""
