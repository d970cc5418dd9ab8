"""Against Redis servers that each test starts, since the tests damage them."""

import shutil
import signal
import subprocess
import time
from itertools import count

import pytest
import redis
from structlog.testing import capture_logs

from tests.support.pipelines import Spy, pipeline_of, record, reports
from tests.support.servers import wait_until
from ufaformer.bundle import Bundle, Calibration
from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters import redis as adapter
from ufaformer_worker.local import HOST, Server, free_port, local_redis
from ufaformer_worker.settings import CacheSettings

needs_redis_server = pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")


@pytest.fixture(autouse=True)
def short_rest(monkeypatch):
    monkeypatch.setattr(adapter, "REST_SECONDS", 0.2)


@pytest.fixture
def server(tmp_path):
    with local_redis(tmp_path) as server:
        yield server


@pytest.fixture
def client(server):
    with redis.Redis(HOST, server.port) as client:
        yield client


@pytest.fixture
def cache(server):
    return CacheSettings(redis_url=f"redis://{server.address}", cache_ttl=500, redis_timeout_ms=5000)


def run(detector, cache, numbers=range(8), **fields):
    with pipeline_of(detector, cache) as pipeline:
        return reports(pipeline, [record(number, **fields) for number in numbers])


def wait_for_a_hit(pipeline, number):
    wait_until(lambda: reports(pipeline, [record(number)])[0].cached, "a cache hit", timeout=30)


def test_a_hit_gives_the_same_report_without_decoding(detector, cache, client, monkeypatch):
    first = run(detector, cache)
    monkeypatch.setattr(detector, "decode", None)
    monkeypatch.setattr(detector, "warm_up", lambda: None)
    assert not any(report.cached for report in first)
    assert run(detector, cache) == [report.model_copy(update={"cached": True}) for report in first]
    assert [0 < client.ttl(key) <= 500 for key in client.scan_iter()] == [True] * 8


def test_an_edited_caption_misses(spy, cache):
    run(spy, cache)
    assert not any(report.cached for report in run(spy, cache, text="the mayor won the vote"))


def test_a_new_threshold_keeps_the_cache_and_applies_to_it(bundle_dir, spy, cache, tmp_path):
    assert not all(report.flagged for report in run(spy, cache))
    eager = Bundle.open(bundle_dir).copy_to(tmp_path / "eager", note="", calibration=Calibration(threshold=0))
    assert all(report.cached and report.flagged for report in run(Spy(eager.path), cache))


@needs_redis_server
def test_lookups_share_round_trips(spy, cache, client):
    run(spy, cache, range(200))
    stats = client.info("commandstats")
    assert stats["cmdstat_mget"]["calls"] < 100
    assert "cmdstat_get" not in stats


def test_a_corrupt_entry_is_a_miss_and_is_replaced(spy, cache, client):
    first = run(spy, cache, range(5))
    keys = client.keys()
    values = client.mget(keys)
    client.set(keys[0], b"\xff\x00 not JSON")
    client.set(keys[1], values[1].replace(b'"width":96', b'"width":97'))
    client.set(keys[2], values[3])
    client.set(keys[3], b"")
    client.delete(keys[4])
    client.rpush(keys[4], "another type")
    assert run(spy, cache, range(5)) == first
    assert all(report.cached for report in run(spy, cache, range(5)))


def test_a_dead_server_costs_only_hits_and_is_logged_once(spy, server, cache):
    server.stop()
    with capture_logs() as logs, pipeline_of(spy, cache) as pipeline:
        numbers, until = count(), time.monotonic() + 4 * adapter.REST_SECONDS
        while time.monotonic() < until:
            assert reports(pipeline, [record(next(numbers))])[0].status == "scored"
        assert sorted(log["operation"] for log in logs if log["log_level"] == "warning") == ["read", "write"]
        server.start()
        wait_for_a_hit(pipeline, 0)
        server.stop()
        assert reports(pipeline, [record(0)])[0].status == "scored"
        server.start()
        wait_for_a_hit(pipeline, 1)


def test_a_frozen_server_is_not_waited_for_by_every_post(spy, server, monkeypatch):
    monkeypatch.setattr(adapter, "REST_SECONDS", 1.5)
    with pipeline_of(spy, CacheSettings(redis_url=f"redis://{server.address}")) as pipeline:
        wait_for_a_hit(pipeline, 0)
        server.process.send_signal(signal.SIGSTOP)
        try:
            started = time.monotonic()
            made = [reports(pipeline, [record(number)])[0] for number in range(60)]
            elapsed = time.monotonic() - started
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert {(report.status, report.cached) for report in made} == {("scored", False)}
        assert elapsed < 10  # a timeout for each post would take 15 s
        wait_for_a_hit(pipeline, 99)


@needs_redis_server
def test_a_full_server_still_gives_its_hits(spy, cache, client):
    with pipeline_of(spy, cache) as pipeline:
        wait_for_a_hit(pipeline, 0)
        client.config_set("maxmemory", 1)
        for _ in range(3):
            made = reports(pipeline, [record(0), record(1)])
            assert [(report.status, report.cached) for report in made] == [("scored", True), ("scored", False)]
        assert client.dbsize() == 1
        client.config_set("maxmemory", 0)
        wait_for_a_hit(pipeline, 1)


@needs_redis_server
def test_tls_and_a_password_are_both_checked(spy, tmp_path):
    port, key, certificate = free_port(), tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = f"--bind {HOST} --port 0 --tls-port {port} --tls-auth-clients no --requirepass right/secret".split()
    command = ["redis-server", *options, "--tls-cert-file", certificate, "--tls-key-file", key, "--save", ""]

    def hits(password, query=f"?ssl_ca_certs={certificate}"):
        cache = CacheSettings(
            redis_url=f"rediss://{HOST}:{port}{query}", redis_password=password, redis_timeout_ms=5000
        )
        return sum(report.cached for report in run(spy, cache))

    with Server("redis", command, port, tmp_path), capture_logs() as logs:
        assert [hits("right/secret"), hits("right/secret")] == [0, 8]
        assert hits("wrong/secret") == 0
        assert hits("right/secret", query="") == 0
    assert "AuthenticationError" in str(logs)
    assert "CERTIFICATE_VERIFY_FAILED" in str(logs)
    assert "/secret" not in str(logs)


@pytest.mark.parametrize("url", ["127.0.0.1:1", "redis://:hunter2/x@127.0.0.1:1", "redis://127.0.0.1:1?hunter2=1"])
def test_a_malformed_url_is_refused_without_being_quoted(spy, url):
    with pytest.raises(UfaformerError, match="--redis-url") as error:
        pipeline_of(spy, CacheSettings(redis_url=url))
    assert "hunter2" not in str(error.value)
