"""Attaches Carbon to a database that another application made, and goes on using."""
