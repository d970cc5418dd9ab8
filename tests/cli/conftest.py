import logging
import os

import pytest
import structlog

from ufaformer import cli


@pytest.fixture(autouse=True)
def clean_process(monkeypatch):
    """Commands read the environment and set up logging for the whole process."""
    for name in [name for name in os.environ if name.startswith("UFAFORMER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(logging.root, "handlers", [])
    yield
    structlog.reset_defaults()
    logging.captureWarnings(False)


@pytest.fixture
def command(capsys):
    """command(*arguments) runs `ufaformer` in this process, and gives its status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            cli.main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run
