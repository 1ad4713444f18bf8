"""Where an object came from and what was made from it, by the provenance of each."""
