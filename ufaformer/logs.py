"""Logs on standard error: JSON, or readable on a terminal."""

import logging
import re
import sys
from typing import Literal

import structlog

Level = Literal["debug", "info", "warning", "error"]
Format = Literal["auto", "json", "text"]

_CREDENTIALS = re.compile(r"(?<=://)[^\s\"']{0,1000}@")
_QUERY = re.compile(r"(://[^\s\"'?]{0,2000}\?)[^\s\"'\\]+")


def redact(text: str) -> str:
    """Hide the parts of each URL that can hold a password or a signature."""
    return _QUERY.sub(r"\1***", _CREDENTIALS.sub("***@", text))


def configure(level: Level = "info", style: Format = "auto") -> None:
    """Send this program's logs, and other libraries' warnings, to standard error."""
    terminal = sys.stderr.isatty()
    render: list[structlog.typing.Processor]
    if style == "text" or (style == "auto" and terminal):
        # The default traceback formatter prints local variables, and so captions and passwords.
        render = [structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=structlog.dev.plain_traceback)]
    else:
        render = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    stamp: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    structlog.configure(
        processors=[*stamp, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: logging.getLogger("ufaformer"),
    )
    handler = _Handler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamp, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    # Below warnings, other libraries log URLs, headers and payloads, so no level of ours turns that on.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("ufaformer").setLevel(level.upper())
    # kafka-python logs an error for every attempt to reconnect; the worker says so once.
    logging.getLogger("kafka").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time, because a progress bar replaces the stream to keep lines above itself.
            sys.stderr.write(redact(self.format(record)) + "\n")
        except Exception:
            self.handleError(record)
