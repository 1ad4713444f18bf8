"""Upkeep of the catalog and the bucket: relocation, purges and snapshot expiry."""
