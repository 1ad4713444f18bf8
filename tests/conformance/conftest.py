import subprocess

import pytest

from tests.conformance.jvm import require_java
from tests.conformance.spark_server import running_spark
from tests.conformance.tenants import make_tenant
from tests.support.node import installed
from tests.support.planes import ROOT
from tests.support.stack import running


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """One real `carbon up` for all the suites."""
    require_java()
    with running(tmp_path_factory.mktemp("stack") / "home") as started:
        yield started


@pytest.fixture(scope="module")
def tenant(stack, request):
    """Each suite has its own, named after its file."""
    return make_tenant(stack, request.path.stem.removeprefix("test_").replace("_", "-"))


@pytest.fixture(scope="session")
def typescript_client():
    """Its folder, once it is built."""
    subprocess.run(["npm", "run", "build"], cwd=installed(ROOT / "clients/typescript"), check=True)
    return ROOT / "clients/typescript"


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One JVM for all the suites."""
    require_java()
    with running_spark(tmp_path_factory.mktemp("spark")) as started:
        yield started
