"""The REST API under /api/v1. Views parse, call one action, and render."""
