# The first plugin sets Django up, so it must stay first.
pytest_plugins = [
    "tests.support.servers",
    "tests.support.planes",
    "tests.support.queue",
    "tests.support.stack",
    "tests.support.estate",
    "tests.support.demo",
    "tests.support.browser",
    "tests.support.litter",
]
