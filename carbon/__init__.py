"""The Django project: settings, URLs, the Celery application and the command entry."""

import gc

# At Python's default of 700, collecting garbage takes a quarter of a command's start.
gc.set_threshold(20_000)
