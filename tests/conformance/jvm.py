"""Java programs, with jars that Maven fetches into its own cache."""

import os
import shutil
import subprocess

import pytest

BUILD_CLASSPATH = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"


def require_java():
    if missing := [program for program in ("java", "mvn") if not shutil.which(program)]:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"These suites need Java 17 and Maven. Missing: {', '.join(missing)}.")


def classpath(pom, scratch):
    """The jars that a pom names."""
    listing = scratch / "classpath"
    command = ["mvn", "-B", "-q", "-f", pom, BUILD_CLASSPATH, f"-Dmdep.outputFile={listing}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return listing.read_text()


def keyless_environment():
    """No storage key, and nowhere to look for one: an engine must get by on what is vended."""
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "CARBON_", "CATALOG_"))
    }
    return kept | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
    }
