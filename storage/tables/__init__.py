"""An Iceberg table's files: scanning, writing, expiring and relocating them."""
