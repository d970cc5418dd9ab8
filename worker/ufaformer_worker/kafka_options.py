"""The settings given to kafka-python: the worker's own, and those that a user passes through."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from ufaformer.errors import UfaformerError
from ufaformer.limits import MIB

SHARED: dict[str, Any] = {
    "client_id": "ufaformer",
    "allow_auto_create_topics": False,  # a mistyped topic is an error
    "bootstrap_timeout_ms": 8_000,
    "reconnect_backoff_max_ms": 1_000,
    "metrics_enabled": False,
}
CONSUMER: dict[str, Any] = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "heartbeat_interval_ms": 1_000,  # members learn of a rebalance from their heartbeats
    "session_timeout_ms": 15_000,
    "max_poll_interval_ms": 60_000,
    "metadata_max_age_ms": 5_000,  # and of new partitions from metadata
    "fetch_max_wait_ms": 100,  # a fetch that waits on idle partitions holds up the busy ones on that broker
    "max_partition_fetch_bytes": 4 * MIB,
    "fetch_max_bytes": 16 * MIB,
}
PRODUCER: dict[str, Any] = {
    "acks": "all",
    # One request at a time keeps the order with no producer state, which an outage could invalidate.
    "enable_idempotence": False,
    "max_in_flight_requests_per_connection": 1,
    "batch_size": 256 * 1024,
    "linger_ms": 2,
}

STATIC_MEMBER = "group_instance_id"

_GUARANTEES = {"acks", "enable_auto_commit", "auto_offset_reset", "transactional_id"}
_FLAGS = {
    "bootstrap_servers": "--bootstrap-servers",
    "compression_type": "--compression",
    "group_id": "--group",
    "sasl_mechanism": "--sasl-mechanism",
    "sasl_plain_password": "UFAFORMER_SASL_PASSWORD",
    "sasl_plain_username": "--sasl-username",
    "security_protocol": "--security-protocol",
    "ssl_cafile": "--ssl-cafile",
    "ssl_certfile": "--ssl-certfile",
    "ssl_keyfile": "--ssl-keyfile",
    "ssl_password": "UFAFORMER_SSL_PASSWORD",
}
_TEXT = {"client_id", STATIC_MEMBER, "proxy_url"}


def option_name(given: str) -> str:
    """Kafka's own spelling, as in `client.rack`, works too."""
    return given.lower().replace("-", "_").replace(".", "_")


def passed_through(options: Mapping[str, str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `--kafka-option` text into the types of the client's defaults. Errors never show a value."""
    result = {}
    for given, text in options.items():
        name = option_name(given)
        if name not in defaults:
            raise UfaformerError(f"--kafka-option: kafka-python has no setting {name}")
        if name in _GUARANTEES:
            raise UfaformerError(f"--kafka-option: {name} cannot be changed, because posts could be lost")
        if name in _FLAGS:
            raise UfaformerError(f"--kafka-option: use {_FLAGS[name]} in place of {name}")
        try:
            result[name] = _convert(name, text, defaults[name])
        except ValueError:
            raise UfaformerError(f"--kafka-option: the value of {name} has the wrong type") from None
    return result


def _convert(name: str, text: str, default: object) -> object:
    if name == "api_version":
        return tuple(int(part) for part in text.split("."))
    kind = str if name in _TEXT else int if name.endswith("_bytes") else type(default)
    if kind not in (bool, int, float, str):
        raise UfaformerError(f"--kafka-option: {name} cannot be set from text")
    return TypeAdapter(kind).validate_python(text)
