"""Measures the progress of two programmes: births through the gate, and reads through the door."""
