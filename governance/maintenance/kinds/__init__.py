"""The maintenance decisions that an owner can approve, each with the decision that undoes it."""
