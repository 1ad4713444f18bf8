"""The one place where objects are born, and where their substrate is stamped."""
