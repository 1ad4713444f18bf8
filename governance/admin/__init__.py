"""The web console: a ModelAdmin module for each subject, the site, and HTMX pages in `views`.

Nothing here holds a rule. A view calls an action, with the user as its actor.
"""
