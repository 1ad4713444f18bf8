"""The catalog and the bytes. Nothing here knows of tenants, datasets or decisions."""
