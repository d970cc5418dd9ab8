import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import httpx2
import pytest
import redis
import yaml

from tests.support.containers import DEPLOY, ROOT, container, create_topics, instruction, tool, wait_for
from tests.support.pipelines import post
from tests.support.servers import PATIENCE, produce, read, read_reports, wait_until
from ufaformer.bundle import Bundle, Calibration
from ufaformer_worker.commands.promote import promote
from ufaformer_worker.local import HOST, Server, free_port
from ufaformer_worker.telemetry import DRIFT_MINIMUM

FILES = DEPLOY / "helm/files"
SELECTOR = re.compile(r"\w+\{[^}]*\}")


def services(*files):
    flags = [word for name in ("compose.yaml", *files) for word in ("--file", DEPLOY / name)]
    done = tool("docker-compose", *flags, "config", "--format", "json", env={"PATH": os.environ["PATH"]})
    assert not done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def alerts():
    return [rule for group in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]


def test_the_stack_validates_and_publishes_only_on_loopback():
    stack = services()
    ports = {name: {port["host_ip"] for port in each["ports"]} for name, each in stack.items() if "ports" in each}
    assert ports == {name: {HOST} for name in ("kafka", "prometheus", "grafana")}
    assert stack["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    for name in ("prometheus", "grafana"):
        assert all((DEPLOY / each["source"]).is_file() for each in stack[name]["volumes"] if each["type"] == "bind")


def test_the_gpu_file_builds_for_cuda_and_insists_on_it():
    worker = services("compose.gpu.yaml")["worker"]
    assert worker["build"]["args"] == {"DEVICE": "cuda"}
    added = worker["environment"].items() - services()["worker"]["environment"].items()
    assert added == {("UFAFORMER_DEVICE", "cuda"), ("UFAFORMER_PROCESSES", "1")}


def test_the_image_is_not_root_and_is_built_from_the_wheels_files_alone():
    assert instruction("USER") == "10001:10001"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]}
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed | {"pyproject.toml", "LICENSE"}


def test_the_alert_rules_pass_their_tests():
    tool("promtool", "test", "rules", DEPLOY / "alerts.test.yaml")


def test_each_alert_has_a_test_and_a_runbook_entry():
    names = {rule["alert"] for rule in alerts()}
    assert set(re.findall(r'alertname="(\w+)"', (DEPLOY / "alerts.test.yaml").read_text())) == names
    assert set(re.findall(r"^### (Ufaformer\w+)$", (ROOT / "docs/operations.md").read_text("utf-8"), re.M)) == names


@pytest.fixture
def serving(bundle_dir, tmp_path):
    """A managed folder whose bundle has what drift is measured against."""
    bundle = Bundle.open(bundle_dir).copy_to(
        tmp_path / "bundle", note="", calibration=Calibration(histogram=[0.1] * 10)
    )
    promote(str(bundle.path), to=str(tmp_path / "serving"))
    return tmp_path / "serving"


def prometheus(folder, worker_port):
    """On the stack's own configuration, with a quicker clock and an address in place of the name `worker`."""
    config = yaml.safe_load((DEPLOY / "prometheus.yaml").read_text())
    config["global"] = dict.fromkeys(config["global"], "1s")
    [job] = config["scrape_configs"]
    assert job.pop("dns_sd_configs") == [{"names": ["worker"], "type": "A", "port": 9464}]
    job["static_configs"] = [{"targets": [f"{HOST}:{worker_port}"]}]
    folder.mkdir()
    (folder / "prometheus.yml").write_text(json.dumps(config))
    shutil.copy(FILES / "alerts.yaml", folder)
    port = free_port()
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={HOST}:{port}"]
    return Server("prometheus", ["prometheus", *flags], port, folder)


@pytest.mark.skipif(not all(map(shutil.which, ("prometheus", "redis-server"))), reason="needs Prometheus and Redis")
def test_the_stacks_worker_scores_and_feeds_every_panel_and_alert(serving, broker, cache_volume, tmp_path):
    stack, port, redis_port = services(), free_port(), free_port()
    worker = stack["worker"]
    # In the container, another user reads the folder.
    assert all(path.stat().st_mode & stat.S_IROTH for path in [serving, *serving.rglob("*")])

    *shell, script = stack["topics"]["command"]
    calls = tool(*shell, script.replace("/opt/kafka/bin/kafka-topics.sh", "echo")).stdout
    create_topics(broker, {name: int(n) for name, n in re.findall(r"--topic (\S+) --partitions (\d+)", calls)})

    addresses = {
        "UFAFORMER_BOOTSTRAP_SERVERS": broker,
        "UFAFORMER_REDIS_URL": f"redis://{HOST}:{redis_port}",
        "UFAFORMER_MONITOR_HOST": HOST,
        "UFAFORMER_MONITOR_PORT": str(port),
    }
    assert [worker["environment"][name] for name in addresses] == [
        "kafka:19092",
        "redis://redis:6379",
        "0.0.0.0",
        "9464",
    ]
    mounts = {"/models": serving, "/cache": cache_volume, "/tmp": tmp_path}
    assert {volume["target"] for volume in worker["volumes"]} | {*worker["tmpfs"]} == mounts.keys()
    health = [sys.executable, *(word.replace("9464", str(port)) for word in worker["healthcheck"]["test"][2:])]
    cache = [*stack["redis"]["command"], "--bind", HOST, "--port", str(redis_port)]

    with ExitStack() as running:
        running.enter_context(Server("redis", cache, redis_port, tmp_path))
        process = running.enter_context(container(tmp_path / "log", mounts, worker["environment"] | addresses))
        scraper = running.enter_context(prometheus(tmp_path / "prometheus", port))
        api = running.enter_context(httpx2.Client(base_url=f"http://{scraper.address}/api/v1", trust_env=False))

        produce(broker, "posts", [*map(post, range(DRIFT_MINIMUM)), b"{"])
        wait_for(process, lambda: subprocess.run(health, capture_output=True).returncode == 0, "health")
        statuses = [report["status"] for report in read_reports(broker, "ufaformer-reports", DRIFT_MINIMUM + 1)]
        assert sorted(statuses) == ["failed"] + ["scored"] * DRIFT_MINIMUM
        assert len(read(broker, "ufaformer-dead-letters", 1)) == 1
        with redis.Redis(HOST, redis_port) as client:
            assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "allkeys-lru"}
            wait_until(client.dbsize, "cached findings")

        panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        queries += [selector for rule in alerts() for selector in SELECTOR.findall(rule["expr"])]
        for query in queries:
            query = query.replace("$job", "ufaformer").replace("$__rate_interval", "1m")
            wait_until(
                lambda q=query: api.get("/query", params={"query": q}).json()["data"]["result"], query, pause=0.5
            )
        [group] = api.get("/rules").json()["data"]["groups"]
        assert [(rule["name"], rule["health"]) for rule in group["rules"]] == [(r["alert"], "ok") for r in alerts()]

        process.terminate()
        assert process.wait(PATIENCE) == 0
