"""The index: who and what is governed, and every rule that Carbon keeps."""
