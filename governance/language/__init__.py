"""Shows the console, and the English that Carbon stores, in each reader's language."""
