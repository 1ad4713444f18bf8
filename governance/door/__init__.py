"""The one way to a dataset's rows, whichever substrate holds them."""
