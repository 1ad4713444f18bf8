"""The kinds of decision that fix what a census finds. A new module here is found at start-up."""
