"""Overrides of the formats that Django gives each language."""
