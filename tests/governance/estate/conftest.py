from tests.support.attached import owner  # noqa: F401
