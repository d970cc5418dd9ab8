"""What every client shares: its settings, and a clear error when it cannot connect."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from kafka import KafkaConsumer, KafkaProducer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.kafka import sockets
from ufaformer_worker.kafka_options import SHARED, passed_through
from ufaformer_worker.kafka_settings import KafkaSettings

STALL_SECONDS = 60

sockets.read_in_large_pieces()


class Client:
    def __init__(self, kind: Any, settings: KafkaSettings, defaults: Mapping[str, Any]) -> None:
        self._servers = settings.bootstrap_servers
        config = SHARED | dict(defaults) | _connection(settings)
        config |= passed_through(settings.kafka_option, KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG)
        if settings.tls:  # the client ignores this setting when it is given a context
            config["ssl_context"].check_hostname = config.get("ssl_check_hostname", True)
        with _connection_errors() as causes:
            try:
                self._client = kind(**{name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG})
            except (errors.KafkaError, ValueError) as error:
                cause = _diagnose(causes[-1] if causes else error)
                raise UfaformerError(f"cannot connect to Kafka at {self._servers}: {cause}") from None

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            raise UfaformerError(f"cannot {what} at {self._servers}: {error}") from None


class _Token(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    def token(self) -> str:
        return self._settings.sasl_secret()


def _connection(settings: KafkaSettings) -> dict[str, Any]:
    return {
        "bootstrap_servers": [server.strip() for server in settings.bootstrap_servers.split(",")],
        "security_protocol": settings.security_protocol,
        "ssl_context": settings.tls_context() if settings.tls else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.sasl_secret(),
        "sasl_oauth_token_provider": _Token(settings),
    }


@contextmanager
def _connection_errors() -> Iterator[list[Exception]]:
    """The client reports every failure to connect as a timeout. The real cause appears only in its log."""
    causes: list[Exception] = []

    def note(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Bootstrap connection"):
            causes.extend(argument for argument in record.args or () if isinstance(argument, Exception))
        return False

    logger = logging.getLogger("kafka.net.manager")
    logger.setLevel(logging.WARNING)
    logger.addFilter(note)
    try:
        yield causes
    finally:
        logger.removeFilter(note)
        logger.setLevel(logging.NOTSET)


def _diagnose(error: Exception) -> str:
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return "the broker refused the SASL credentials"
    cause = str(error).replace("KafkaConnectionError: ", "")
    if any(sign in cause for sign in ("disconnected", "reset", "Broken pipe", "EOF")):
        return "the broker hung up; check --security-protocol and any client certificate"
    return cause
