"""Propose, preview, guard, approve, apply, undo. Nothing here knows a particular kind."""
