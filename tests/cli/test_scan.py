import json
import signal
import subprocess
import sys

import pytest

from tests.support.photos import jpeg
from tests.support.pipelines import post
from tests.support.servers import PATIENCE, unique


@pytest.fixture
def scan(command, bundle_dir):
    def run(*arguments):
        status, output, errors = command("scan", *arguments, "--model", bundle_dir, "--precision", "fp32")
        assert status == 0, errors
        return [json.loads(line) for line in output.splitlines()]

    return run


def write(path, posts):
    path.write_text("".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in posts))
    return path


def test_each_line_gives_one_report_in_order_and_a_bad_one_is_named(scan, tmp_path):
    (tmp_path / "beside.jpg").write_bytes(jpeg(0))
    made = scan(write(tmp_path / "posts.jsonl", [post(0), "{oops", post(2, image="beside.jpg"), post(3, image=None)]))
    assert [(report["source"]["line"], report["status"]) for report in made] == [
        (1, "scored"),
        (2, "failed"),
        (3, "scored"),
        (4, "not_applicable"),
    ]
    assert made[0]["score"] == pytest.approx(made[2]["score"], abs=1e-4)


def test_a_post_keeps_its_report_id_however_its_file_is_saved(scan, tmp_path):
    (tmp_path / "array.json").write_text(json.dumps([post(0), post(1)], indent=1, sort_keys=True))
    files = tmp_path / "array.json", write(tmp_path / "lines.jsonl", [post(0), "", post(1)])
    first, second = ([report["report_id"] for report in scan(file)] for file in files)
    assert first == second
    assert len(set(first)) == 2


@pytest.mark.parametrize("text", [None, "- the mayor lost"])
def test_one_photo_is_known_by_its_content_and_needs_no_mapping(scan, detector, tmp_path, text):
    photo = tmp_path / "a photo: #1.txt"
    photo.write_bytes(jpeg(1))
    [report] = scan(photo, "--preset", "bluesky", *(["--text", text] if text else []))
    assert report["score"] == pytest.approx(detector.detect(photo, text).score, abs=1e-4)


def test_a_second_scan_comes_from_the_cache(scan, tmp_path, redis_url):
    posts = write(tmp_path / "posts.jsonl", [post(number, text=unique("caption")) for number in range(3)])
    flags = posts, "--redis-url", redis_url, "--redis-timeout-ms", 5000
    assert [report["cached"] for report in scan(*flags) + scan(*flags)] == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.jsonl"], "absent.jsonl"),
        (["absent.jpg", "--text", "a"], "absent.jpg: No such file"),
        (["posts.jsonl", "--text", "a"], "is not a photo"),
        (["posts.jsonl"], "no bundle at nowhere"),
    ],
)
def test_a_wrong_file_or_bundle_is_one_line(command, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "posts.jsonl", [post(0)])
    status, output, errors = command("scan", *arguments, "--model", "nowhere")
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert words in errors


@pytest.mark.parametrize(("ending", "status"), [("interrupted", 130), ("standard output was closed", 141)])
def test_ctrl_c_and_a_closed_pipe_end_a_scan_with_one_line(bundle_dir, tmp_path, ending, status):
    posts = write(tmp_path / "posts.jsonl", [post(0, text=f"vote {number}") for number in range(3000)])
    line = [sys.executable, "-m", "ufaformer", "scan", posts, "--model", bundle_dir, "--log-level", "warning"]
    # A suite that runs in the background ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert json.loads(process.stdout.readline())["status"] == "scored"
        if ending == "interrupted":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE)) == (f"ufaformer: {ending}\n", status)
