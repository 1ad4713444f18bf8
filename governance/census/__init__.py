"""Compares the database, the catalog and the bucket, and records where they disagree.

It changes none of the three. `runs` takes a census step by step: `parts` runs the functions in
`checks/` on what `planes` reads, and `conclusion` turns their results into `findings` and `usage`.
To add a check, write one function in `checks/`.
"""
