"""Changes the catalog and the bucket: relocates tables, purges files and expires snapshots.

Each module of `kinds/` is a kind of decision, most with the kind that undoes it. They share
`base_kinds`, `previews`, `parallel_steps` and `tenant_storage`; the other modules do the work.
"""
