"""From findings to a plan.

`problems` says what the findings amount to, and `goals` which decisions end them, in order. The
kind `run-plan` puts such decisions before an owner as one, and `runs` then takes them in turn.
"""
