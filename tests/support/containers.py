"""Runs what the files in deploy/ describe, as a local process in place of a container."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from kafka import KafkaAdminClient

from tests.support.servers import PATIENCE, wait_until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def tool(name, *arguments, check=True, **options):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def instruction(name):
    [rest] = re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    return rest


def create_topics(broker, partitions):
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        admin.create_topics({name: {"num_partitions": n, "replication_factor": 1} for name, n in partitions.items()})


@contextmanager
def container(log, mounts, env, args=None):
    """The image's entry point, with its variables, `env` and no others. `mounts` gives a folder for each path."""

    def local(text):
        if not text.startswith("/"):
            return text
        [target] = [target for target in mounts if Path(text).is_relative_to(target)]
        return str(mounts[target] / Path(text).relative_to(target))

    variables = dict(pair.split("=") for pair in instruction("ENV").split()) | env
    variables = {name: local(value) for name, value in variables.items()}
    line = [local(word) for word in json.loads(instruction("ENTRYPOINT")) + (args or json.loads(instruction("CMD")))]
    assert "0.0.0.0" not in [*line, *variables.values()]
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    with log.open("wb") as output, subprocess.Popen(line, env=variables, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()
            print(log.read_text())  # pytest shows it when the test fails


def wait_for(process, probe, what):
    def passes():
        assert process.poll() is None, f"the worker exited before {what}"
        return probe()

    return wait_until(passes, what, pause=0.5)
