"""One module a subject. `urls.py` puts each view behind the login."""
