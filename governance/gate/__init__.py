"""Creates every table, view and volume, and declares its substrate."""
