"""What may be fetched, and how patiently."""

import re
from typing import Annotated

from cyclopts import Parameter
from pydantic import BaseModel, Field, field_validator

_HOST = re.compile(r"(\*\.)?[\w.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*")
_BUCKET = re.compile(r"[\w.-]+")


@Parameter(name="*", group="Fetching", negative_iterable=())
class FetchSettings(BaseModel, frozen=True, extra="forbid"):
    allow_host: tuple[str, ...] = ()
    """A host that may be fetched from although its address is not public: `images.internal`, `*.internal` or an IP."""
    allow_bucket: tuple[str, ...] = ()
    """A bucket that `s3://` URLs may name. Credentials and the endpoint come from the usual AWS_* variables."""
    fetch_timeout: Annotated[float, Field(gt=0)] = 30
    """Seconds to spend on one image, retries included."""
    fetch_outage_wait: Annotated[float, Field(ge=0)] = 1800
    """Seconds that `run` waits for a host, once, while most fetches are failing."""
    fetch_concurrency: Annotated[int, Field(ge=1)] = 512
    """Downloads at once."""
    fetch_per_host: Annotated[int, Field(ge=1)] = 128
    """Downloads at once from one host or bucket."""

    @field_validator("allow_host")
    @classmethod
    def _host_names(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        hosts = tuple(host.lower().strip("[]").removesuffix(".") for host in _split(values))
        if not all(map(_HOST.fullmatch, hosts)):
            raise ValueError("give a host's name alone, with no scheme, port or path")
        return hosts

    @field_validator("allow_bucket")
    @classmethod
    def _bucket_names(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        buckets = tuple(bucket.removeprefix("s3://").removesuffix("/") for bucket in _split(values))
        if not all(map(_BUCKET.fullmatch, buckets)):
            raise ValueError("give a bucket's name alone, with no path")
        return buckets


def _split(values: tuple[str, ...]) -> list[str]:
    return " ".join(values).replace(",", " ").split()
