"""Users' files as tables: what a file holds is worked out from all of it, and never guessed."""
