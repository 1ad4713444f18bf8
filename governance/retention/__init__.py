"""What expires by itself: snapshots by their policy, and Carbon's records by its settings."""
