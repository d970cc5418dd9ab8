import functools
import importlib
import re

import pytest

from docs import settings_page
from ufaformer import cli


@pytest.fixture
def given(monkeypatch, tmp_path, command):
    """given(line, toml) gives the arguments that the command would have run with, or its one line of error."""

    def parse(line, toml=None, encoding="utf-8"):
        name, *flags = line.split()
        module, calls = importlib.import_module(f"{cli.COMMANDS[name][0]}.commands.{name}"), []
        monkeypatch.setattr(
            module, name, functools.wraps(getattr(module, name))(lambda *_, **named: calls.append(named))
        )
        if toml is not None:
            (tmp_path / "settings.toml").write_bytes(toml.encode(encoding))
            flags += ["--config", tmp_path / "settings.toml"]
        status, _, errors = command(name, *flags)
        assert errors.count("\n") == bool(status) == (not calls)
        return errors or calls[0]

    return parse


def test_a_flag_beats_a_variable_which_beats_the_commands_table_which_beats_the_file(given, monkeypatch):
    monkeypatch.setenv("UFAFORMER_MODEL", "variable")
    monkeypatch.setenv("UFAFORMER_DEVICE", "variable")
    toml = """
        model = "file"
        device = "file"
        precision = "file"
        batch-size = 3
        [scan]
        device = "table"
        precision = "table"
    """
    settings = given("scan posts --model flag", toml)["settings"]
    assert (settings.model, settings.device, settings.precision, settings.batch_size) == (
        "flag",
        "variable",
        "table",
        3,
    )


def test_the_documented_file_serves_run_replay_and_scan(given):
    toml = re.search(r"```toml\n(.*?)```", settings_page.INTRODUCTION, re.DOTALL)[1]
    for line in ("run", "replay --topic posts", "scan posts"):
        arguments = given(line, toml)
        assert arguments["settings"].mapping.pass_field == {"author": "user.id"}
        assert arguments["settings"].fetch.allow_host == ("images.internal",)
        assert bool(arguments.get("cache")) == (line == "run")


def test_a_setting_that_is_named_like_a_command_is_still_read(given):
    assert "mine.jsonl" in str(given("train --val v --output o --preset tiny", 'train = ["mine.jsonl"]'))


def test_the_file_can_come_from_a_variable_and_set_the_log_flags(command, monkeypatch, tmp_path):
    (tmp_path / "a.toml").write_text('log_level = "loud"')
    monkeypatch.setenv("UFAFORMER_CONFIG", str(tmp_path / "a.toml"))
    assert '"loud"' in command("scan", "posts", "--model", "m")[2]


def test_a_file_as_windows_saves_it_reads_the_same(given):
    toml = "model = 'C:\\Users\\zoë'\r\n\r\nthreads = 2\r\n"
    assert given("scan posts", toml, "utf-8-sig")["settings"].model == "C:\\Users\\zoë"
    assert "save it as UTF-8" in given("scan posts", toml, "utf-16")
    assert "single quotes" in given("scan posts", toml.replace("'", '"'))


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("redis_ulr = 'x'", "'redis_ulr' in .*did you mean redis_url"),
        ("[kafka]\ngroup = 'g'", "'kafka'"),
        ("[run]\ntext = 'a'", r"'text' under \[run\]"),
        ("[device]\nkind = 'cpu'", r"\[device\]\[kind\]"),
        ("config = 'other.toml'", "'config'"),
        ("batch_size = 0", "--batch-size: .* 1"),
        ("[pass_field]\nauthor = 'a.['", "--pass-field: .*JMESPath"),
        ("device = “cpu”", "line 1.*curly quotes"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 2_000_000, "too large"),
    ],
    ids=range(10),
)
def test_a_wrong_file_is_refused_with_its_cause(given, toml, words):
    assert re.search(words, given("scan posts --model m", toml))


def test_a_misspelt_variable_is_an_error_and_those_of_kubernetes_are_not(given, monkeypatch):
    monkeypatch.setenv("UFAFORMER_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("UFAFORMER_PORT", "tcp://127.0.0.1:9464")
    monkeypatch.setenv("UFAFORMER_PORT_9464_TCP_ADDR", "127.0.0.1")
    monkeypatch.setenv("UFAFORMER_INPUT_TOPIC", "for another command")
    monkeypatch.setenv("UFAFORMER_PASS_FIELD_USER_ID", "user.id")
    assert given("scan posts --model m")["settings"].mapping.pass_field == {"user_id": "user.id"}
    monkeypatch.setenv("UFAFORMER_REDIS_ULR", "x")
    assert "UFAFORMER_REDIS_ULR; did you mean UFAFORMER_REDIS_URL?" in given("scan posts --model m")


@pytest.mark.parametrize(
    ("flags", "toml"),
    [
        ("--sasl-password hunter2", None),
        ("--redis-password hunter2 --cache-ttl 0", None),
        ("--redis-pasword=hunter2", None),
        ("--redis-password an unquoted hunter2", None),
        ("--threads redis://:hunter2@cache", None),
        ("", "redis_password = ['hunter2', 'x']"),
        ("", "redis_password = hunter2"),
        ("", "kafka_option = 'sasl_plain_password=hunter2'"),
        ("--kafka-option sasl_plain_password=hunter2", None),
    ],
)
def test_no_error_prints_a_secret(given, flags, toml):
    error = given(f"run --model m --bootstrap-servers 127.0.0.1:1 --input-topic t {flags}", toml)
    assert error.startswith("ufaformer: ")
    assert "hunter2" not in error


def test_help_prints_no_secret(command, monkeypatch):
    monkeypatch.setenv("UFAFORMER_SASL_PASSWORD", "hunter2")
    status, output, errors = command("run", "--help")
    assert (status, errors) == (0, "")
    assert "--sasl-password" in output
    assert "hunter2" not in output


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text("utf-8") == settings_page.render(), "run: python -m docs.settings_page"
