"""Kinds of decision about the governing itself, rather than about data."""

from governance.stewardship import open_question, restores, set_role

__all__ = ["open_question", "restores", "set_role"]
