"""The web console: pages inside the Django admin, which call the actions and hold no rule."""
