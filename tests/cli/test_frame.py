import json
import logging
import subprocess
import sys

import pytest
import structlog

from ufaformer import cli, logs
from ufaformer.errors import UfaformerError
from ufaformer_worker.commands import scan


@pytest.mark.parametrize(("arguments", "unwanted"), [([], "ufaformer_worker"), (["run"], "torch")])
def test_help_loads_nothing_heavy(arguments, unwanted):
    line = [sys.executable, "-X", "importtime", "-m", "ufaformer", *arguments, "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip().partition(".")[0] for row in result.stderr.splitlines()}
    assert "Usage: ufaformer" in result.stdout
    assert "cyclopts" in imported
    assert not imported & {"torch", unwanted}


def test_no_command_imports_torch_before_it_runs():
    script = (
        "import sys, ufaformer.cli as c; a = c.build(); [a[n] for n in c.COMMANDS]; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_unknown_command_lists_the_known_ones(command):
    status, _, errors = command("scna")
    assert status == 2
    assert all(name in errors for name in cli.COMMANDS)


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (UfaformerError("no bundle\nthere"), 1, "no bundle there"),
        (UfaformerError("cannot reach redis://me:hunter2@cache/0?password=hunter2"), 1, "redis://***@cache/0?***"),
        (ModuleNotFoundError(name="accelerate"), 1, "pip install 'ufaformer[train]'"),
        (PermissionError(13, "Permission denied", "out.html"), 1, "out.html: Permission denied"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_what_the_user_can_fix_is_one_line(command, monkeypatch, error, status, words):
    def fail(_):
        raise error

    monkeypatch.setattr(scan, "is_photo", fail)
    ended, output, errors = command("scan", "posts.jsonl", "--model", "m")
    assert (ended, output, errors.count("\n")) == (status, "", 1)
    assert words in errors


def test_logs_are_json_off_a_terminal(capsys):
    logs.configure()
    structlog.get_logger().debug("hidden")
    structlog.get_logger().info("serving", batch_size=4)
    output, errors = capsys.readouterr()
    assert not output
    assert json.loads(errors).items() >= {"event": "serving", "level": "info", "batch_size": 4}.items()


@pytest.mark.parametrize("style", ["json", "text"])
def test_logs_hold_no_signed_url_or_local_variable_at_any_level(capsys, style):
    logs.configure("debug", style)
    secret = "hunter" + "2"
    logging.getLogger("httpx2").info("GET https://cdn.example/%s.jpg", secret)
    logging.getLogger("urllib3").warning("retrying https://me:%s@cdn.example/a.jpg?signature=%s", secret, secret)
    try:
        raise ValueError("a fault")
    except ValueError:
        structlog.get_logger().exception("stopped")
    errors = capsys.readouterr().err
    assert "cdn.example/a.jpg" in errors
    assert "ValueError: a fault" in errors
    assert secret not in errors
