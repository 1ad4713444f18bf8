"""The kinds of decision that move datasets, ports and phases."""
