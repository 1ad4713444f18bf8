"""Messages that `makemessages` cannot see where they are used."""
