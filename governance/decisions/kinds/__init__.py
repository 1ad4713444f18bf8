"""The kinds of decision about roles, restores from a backup, and open questions."""
