"""The pages that are not lists. HTMX keeps their guards, previews and progress live."""
