"""The kinds of decision about governing itself. Each module is found at start-up."""
