"""What expires by itself: snapshots by their table's policy, and Carbon's records by its settings."""
