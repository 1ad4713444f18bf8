"""The Django app: what is governed, who may touch it, and every rule that Carbon keeps."""
