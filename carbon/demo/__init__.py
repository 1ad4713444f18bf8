"""Builds the demo estate, the way an application that knows nothing of Carbon would have."""
