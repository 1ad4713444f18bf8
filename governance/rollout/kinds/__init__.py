"""The kinds of decision that move datasets, ports and phases.

`governance.decisions` says how to add one.
"""
