"""The kinds of decision that move datasets, ports and phases. Each module is found at start-up."""
