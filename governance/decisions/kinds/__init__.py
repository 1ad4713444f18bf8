"""The kinds of decision about who governs, and on what record.

`governance.decisions` says how to add one.
"""
