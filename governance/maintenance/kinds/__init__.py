"""The kinds of decision about storage and the catalog. Most modules also hold their undo."""
