"""A dataset after its birth: commits, drops and renames, and the tenant and schema it is in."""
