"""The error that `carbon up` reports without a traceback."""


class StackError(Exception):
    """The local stack cannot start or go on. The message is written for the person who ran it."""
