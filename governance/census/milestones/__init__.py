"""Two programmes that are measured, not switched: births and unification."""
