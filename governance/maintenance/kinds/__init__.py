"""The kinds of decision that fix what a census finds. Each module is found at start-up."""
