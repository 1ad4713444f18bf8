"""Rows as Arrow: column types, the JSON codec, filters, comparisons and file formats."""
