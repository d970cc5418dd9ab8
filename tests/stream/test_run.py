"""The commands as users run them: real processes, a real model, a real broker and a real Redis."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest

from tests.support import servers
from tests.support.pipelines import post
from tests.support.servers import wait_until
from ufaformer_worker.commands.run import _skip_the_backlog


def assignments(worker):
    lines = [json.loads(line) for line in worker.log.read_text().splitlines() if line.endswith("}")]
    return [line["partitions"] for line in lines if line["event"] == "assigned"]


def test_two_processes_report_each_post_once_as_scan_does_and_then_from_the_cache(
    make_stream, start_worker, bundle_dir, redis_url, cli, tmp_path, capfd
):
    from ufaformer.cli import main

    stream, file = make_stream(2), tmp_path / "posts.jsonl"
    file.write_text("\n".join(json.dumps(post(number, text=f"{stream.group} {number}")) for number in range(24)))
    model = "--model", str(bundle_dir), "--precision", "fp32"
    parent = start_worker(*stream.flags, *model, "--redis-url", redis_url, "--processes", 2)
    with pytest.raises(SystemExit):
        main(["scan", str(file), *model])
    scanned = {report["post_id"]: report["score"] for report in map(json.loads, capfd.readouterr().out.splitlines())}
    wait_until(lambda: sorted(assignments(parent)[-2:]) == [[0], [1]], "each process to have a partition")

    assert cli("publish", file, "--topic", stream.input)[0] == 0
    stream.send([b"\x00corrupt"])
    first = stream.reports(25)
    assert {r["post_id"]: r["score"] for r in first if r["status"] == "scored"} == pytest.approx(scanned, abs=1e-4)
    assert not any(report["cached"] for report in first)
    assert cli("publish", file, "--topic", stream.input)[0] == 0
    assert [report["cached"] for report in stream.reports(49)[25:]] == [True] * 24

    children = psutil.Process(parent.pid).children()
    parent.terminate()
    assert parent.wait(servers.PATIENCE) == 0
    assert [child.is_running() for child in children] == [False, False]
    assert Counter(stream.ids()) == Counter([*scanned, *scanned, None])
    assert [letter.value for letter in stream.letters()] == [b"\x00corrupt"]
    assert sum(stream.committed().values()) == 49


@pytest.mark.parametrize("victim", ["child", "parent"])
def test_no_process_outlives_a_killed_one(stream, start_worker, bundle_dir, victim):
    parent = start_worker(*stream.flags, "--model", bundle_dir, "--processes", 2)
    wait_until(lambda: len(psutil.Process(parent.pid).children()) == 2)
    children = psutil.Process(parent.pid).children()
    (children[0] if victim == "child" else parent).kill()
    assert parent.wait(servers.PATIENCE) != 0
    for child in children:
        wait_until(lambda child=child: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert victim == "parent" or "was killed by SIGKILL" in parent.log.read_text()


def test_a_post_that_really_kills_the_process_is_dead_lettered_after_four_deaths(stream, start_worker, bundle_dir):
    stream.send([post(number, text="poison" if number == 5 else "a caption") for number in range(10)])
    # A static member takes its own place again, without waiting for the dead one to expire.
    flags = *stream.flags, "--model", bundle_dir, "--kafka-option.group_instance_id=worker"
    for _ in range(4):
        assert start_worker(*flags, module="tests.support.poisoned").wait(servers.PATIENCE) == -signal.SIGKILL
    start_worker(*flags, module="tests.support.poisoned")
    stream.await_commit({0: 10})
    reasons = {report["post_id"]: report["reason"] and report["reason"]["code"] for report in stream.reports()}
    assert reasons == {f"p{number}": "poison_record" if number == 5 else None for number in range(10)}


@pytest.mark.parametrize("missing", ["--input-topic", "--output-topic", "--dead-letter-topic", "--model"])
def test_a_missing_topic_or_bundle_gives_one_line_before_torch_loads(stream, start_worker, bundle_dir, missing):
    flags = [*stream.flags, "--model", bundle_dir]
    flags[flags.index(missing) + 1] = absent = servers.unique("absent")
    worker = start_worker(*flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert worker.wait(servers.PATIENCE) == 1
    lines = worker.log.read_text().splitlines()
    (message,) = [line for line in lines if not line.startswith("import time:")]
    assert absent in message
    assert not any(line.endswith(" torch") for line in lines)


def test_topics_that_would_feed_each_other_are_refused(cli, bundle_dir):
    status, _, err = cli("run", "--model", bundle_dir, "--input-topic", "posts", "--output-topic", "posts")
    assert (status, "three different topics" in err) == (2, True)


def test_a_dry_run_explains_recent_records_and_leaves_no_trace(stream, cli, bundle_dir):
    stream.send([b"too old"] * 3 + [post(0), post(1), {"id": 2}, post(3, image="/etc/photo.jpg"), b"[red]"])
    stream.flags[stream.flags.index("--output-topic") + 1] = absent = servers.unique("absent")
    status, out, _ = cli("run", "--dry-run", "--sample", 5, "--model", bundle_dir, *stream.flags)
    assert status == 0
    assert out.startswith("Of 5 recent records, 2 would be scored (")
    assert "1 skipped and 2 refused" in out
    assert "A caption was read in 2 of the 2 scored" in out
    assert all(reason in out for reason in ("no_image", "image_refused", "invalid_json"))
    assert f"Before a real run: topic {absent} does not exist" in out
    assert (stream.committed(), stream.letters()) == ({}, [])


def test_starting_from_latest_skips_the_backlog_of_a_new_group_only(stream):
    stream.send([post(0)])
    _skip_the_backlog(stream.kafka, stream.settings)
    stream.send([post(1)])
    _skip_the_backlog(stream.kafka, stream.settings)
    stream.worker().start()
    stream.await_commit({0: 2})
    assert stream.ids() == ["p1"]


def test_the_demo_shows_reports_beside_the_truth_whatever_the_users_own_settings(bundle_dir):
    demo = subprocess.run(
        [sys.executable, "-m", "ufaformer", "demo", "--model", bundle_dir],
        env=os.environ | {"UFAFORMER_OUTPUT_TOPIC": "the-real-one"},
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stderr
    assert demo.stdout.count("  report ") == demo.stdout.count("  truth ") == 8
    assert "8 of 8 reports came from the cache" in demo.stdout
    assert json.loads(demo.stdout.splitlines()[-1])["status"] == "scored"
