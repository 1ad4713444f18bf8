"""Decisions about roles, restores and open questions. `rollout` and `maintenance` have others."""
