"""Holds the index, the catalog and the bucket against each other, and changes none of them."""
