"""The TypeScript client's door and SQL, in Node, against the real web server."""

import os
import subprocess

from governance.access.tokens import issue_token
from governance.models import Dataset


def test_a_node_program_reads_writes_and_queries(estate, web, typescript_client):
    token = issue_token(estate.app, "node", actor=estate.owner)
    environment = os.environ | {"CARBON_URL": f"http://127.0.0.1:{web}", "CARBON_TOKEN": token}

    program = ["node", "dist/test/door.js"]
    subprocess.run(program, cwd=typescript_client, env=environment, check=True)

    # Seen from Python too, so that an error on the way in cannot hide one on the way out.
    for substrate in ("iceberg", "postgres"):
        rows = estate.read(Dataset.objects.get(name=f"longs_{substrate}"))
        longs = [-(2**63), -(2**53) - 1, 7, 2**53 + 1]
        assert [(row["id"], row["nested"]["all"][0]) for row in rows] == [(n, n) for n in longs]
