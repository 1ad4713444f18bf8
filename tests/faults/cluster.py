"""Carbon's processes and servers with no supervisor, so that each can be killed alone."""

import json
import os
import secrets
import subprocess
import time

from carbon.local import binaries
from carbon.local.children import Child
from carbon.local.errors import StackError
from carbon.local.ports import LOOPBACK, free_ports
from carbon.local.servers import Minio, Postgres, Valkey, answers
from tests.support.servers import without_settings
from tests.support.stack import CARBON

SERVERS = {"postgres": Postgres, "broker": Valkey, "store": Minio}
PARTS = [*SERVERS, "web", "worker"]

FOUND = """
import json
from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.access.tokens import issue_token
from governance.datasets.tenants import create_tenant
from governance.models import Principal, Privilege

owner = Principal.objects.get(name="owner")
app = create_principal("acme-app", "service", actor=owner)
grant(app, Privilege, create_tenant("acme", "Acme", dedicated=True, actor=owner), actor=owner)
print(json.dumps({who.name: issue_token(who, "faults", actor=owner) for who in (owner, app)}))
"""


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.port, *ports = free_ports(len(SERVERS) + 1)
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.servers = {
            name: kind(folder / name, folder / f"{name}.log", port, secrets.token_hex(16))
            for (name, kind), port in zip(SERVERS.items(), ports, strict=True)
        }
        self.children = {}
        self.environment = without_settings(os.environ) | {
            "CARBON_HOME": str(folder / "home"),
            "CARBON_SECRET_KEY": secrets.token_hex(32),
            "CARBON_CENSUS_EVERY": "20",
        }
        for server in self.servers.values():
            self.environment |= server.settings

    def __enter__(self):
        try:
            for name in SERVERS:
                self.start(name)
            self.carbon("migrate")
            self.carbon("setup")
            self.tokens = json.loads(self.carbon("shell", "--no-imports", "-c", FOUND))
            for name in ("scheduler", "worker", "web"):
                self.start(name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for child in reversed(self.children.values()):
            child.stop()

    def carbon(self, *arguments):
        command = [*CARBON, *arguments]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def check(self):
        """Nothing may die that was not killed."""
        for child in self.children.values():
            child.check()

    def failures(self):
        """The tracebacks that the web server logged, less those of a lost database."""
        lines = (self.folder / "web.log").read_text().splitlines()
        logged = [json.loads(line).get("exception", "") for line in lines if line.endswith("}")]
        return "\n".join({each for each in logged if "db.utils.OperationalError" not in each})

    def kill(self, name):
        self.check()
        self.children[name].kill()

    def start(self, name):
        (self._start_server if name in SERVERS else self._start_program)(name)

    def _start_program(self, name):
        options = {"web": [f"--port={self.port}"], "worker": ["--processes=3"]}
        command = [*CARBON, name, *options.get(name, ())]
        log = self.folder / f"{name}.log"
        self.children[name] = Child(name, command, log=log, env=self.environment, grace=3)
        if name == "web":
            self.children[name].wait_until(lambda: answers(self.port, "/healthz"))

    def _start_server(self, name, tries=20):
        server = self.servers[name]
        server.start(binaries.install())
        self.children[name] = server.child
        try:
            server.wait_until_ready()
        except StackError:
            # PostgreSQL will not start until the killed server's backends have noticed and left.
            if not tries:
                raise
            server.child.kill()
            time.sleep(0.5)
            self._start_server(name, tries - 1)
