"""The kind of decision that starts a plan."""
