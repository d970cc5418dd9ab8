"""How to reach a cluster, and what the worker does there. Each field is a flag, a variable and a TOML key."""

import ssl
from pathlib import Path
from typing import Annotated, Literal, Self

from cyclopts import Parameter
from pydantic import BaseModel, Field, SecretStr, model_validator

from ufaformer.errors import UfaformerError
from ufaformer_schemas import Status

GROUP = "ufaformer"
OUTPUT_TOPIC = "ufaformer-reports"
DEAD_LETTER_TOPIC = "ufaformer-dead-letters"


@Parameter(name="*", group="Kafka")
class KafkaFlags(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """Not yet checked, for a command that may read a file instead, whatever variables are set for the others."""

    bootstrap_servers: str | None = None
    """`HOST:PORT` of one or more brokers, separated by commas."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """How to talk to the brokers."""
    ssl_cafile: Path | None = None
    """PEM certificates to trust, in place of the system's."""
    ssl_certfile: Path | None = None
    """The client's PEM certificate, for mutual TLS."""
    ssl_keyfile: Path | None = None
    """The client's PEM key, if it is not in the certificate's file."""
    ssl_password: SecretStr | None = None
    """The key's passphrase."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    """How to log in."""
    sasl_username: str | None = None
    """The user, for PLAIN and SCRAM."""
    sasl_password: SecretStr | None = None
    """The password, or the token for OAUTHBEARER. Give it as a variable: other users can see flags."""
    sasl_password_file: Path | None = None
    """A file that holds the password or token. A token is read again at each login, so it can be rotated."""
    compression: Literal["gzip", "snappy", "lz4", "zstd"] | None = None
    """The codec for what is produced. All four are always read."""
    kafka_option: Annotated[dict[str, str], Field(repr=False)] = {}
    """Any other kafka-python setting, as in `--kafka-option.client_rack=a`."""


@Parameter(name="*", group="Kafka")
class KafkaSettings(KafkaFlags, frozen=True):
    bootstrap_servers: str
    """`HOST:PORT` of one or more brokers, separated by commas."""

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        # A forgotten protocol would otherwise send posts in the clear, with no sign of it.
        if (self.ssl_cafile or self.ssl_certfile) and not self.tls:
            raise ValueError("certificates need --security-protocol SSL or SASL_SSL")
        if (self.ssl_keyfile or self.ssl_password) and not self.ssl_certfile:
            raise ValueError("a client key needs --ssl-certfile")
        secrets = [secret for secret in (self.sasl_password, self.sasl_password_file) if secret]
        if not self.security_protocol.startswith("SASL"):
            if self.sasl_mechanism or self.sasl_username or secrets:
                raise ValueError("SASL settings need --security-protocol SASL_SSL or SASL_PLAINTEXT")
        elif not self.sasl_mechanism:
            raise ValueError(f"{self.security_protocol} needs --sasl-mechanism")
        elif len(secrets) != 1:
            raise ValueError("SASL needs one of UFAFORMER_SASL_PASSWORD and --sasl-password-file")
        elif self.sasl_mechanism != "OAUTHBEARER" and not self.sasl_username:
            raise ValueError(f"{self.sasl_mechanism} needs --sasl-username")
        return self

    @property
    def tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    def tls_context(self) -> ssl.SSLContext:
        """Built ahead of connecting, since the client would report a bad file as a timeout."""
        path = self.ssl_cafile
        try:
            context = ssl.create_default_context(cafile=path)
            if path := self.ssl_certfile:
                # Not None, which would prompt on the terminal.
                passphrase = self.ssl_password.get_secret_value() if self.ssl_password else ""
                context.load_cert_chain(path, self.ssl_keyfile, passphrase)
        except ssl.SSLError:
            raise UfaformerError(f"cannot load {path}: it must be PEM, with the right key and passphrase") from None
        except OSError as error:
            key = f" or {self.ssl_keyfile}" if self.ssl_keyfile and path == self.ssl_certfile else ""
            raise UfaformerError(f"cannot read {path}{key}: {error.strerror}") from None
        return context

    def sasl_secret(self) -> str:
        if self.sasl_password_file is None:
            return self.sasl_password.get_secret_value() if self.sasl_password else ""
        try:
            return self.sasl_password_file.read_text("utf-8-sig").rstrip("\n")
        except UnicodeDecodeError:
            raise UfaformerError(f"{self.sasl_password_file} is not UTF-8 text: save it as UTF-8") from None
        except OSError as error:
            raise UfaformerError(f"cannot read {self.sasl_password_file}: {error.strerror}") from None


@Parameter(name="*", group="Stream")
class StreamSettings(BaseModel, frozen=True, extra="forbid"):
    input_topic: str
    """The topic of posts."""
    output_topic: str = OUTPUT_TOPIC
    """The topic for reports."""
    dead_letter_topic: str = DEAD_LETTER_TOPIC
    """The topic for copies of the records that failed."""
    group: Annotated[str, Field(min_length=1)] = GROUP
    """The consumer group. Workers in one group share the partitions."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new group starts."""
    omit_status: Annotated[list[Status], Parameter(consume_multiple=True)] = []
    """Statuses to leave off the output topic, such as `not_applicable`."""
    max_in_flight: Annotated[int | None, Field(ge=1)] = None
    """Records in work at once, in each process. By default, four batches or 256, whichever is more."""
    max_in_flight_mib: Annotated[float, Field(gt=0)] = 128
    """Their total size."""
    drain_seconds: Annotated[float, Field(ge=0)] = 20
    """How long to go on with work in flight after SIGTERM. The next worker redoes whatever is left."""

    @model_validator(mode="after")
    def _no_loop(self) -> Self:
        if len({self.input_topic, self.output_topic, self.dead_letter_topic}) < 3:
            raise ValueError("the input, output and dead-letter topics must be three different topics")
        return self
