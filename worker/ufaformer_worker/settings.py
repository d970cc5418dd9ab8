"""Settings of the pipeline, its cache and its monitoring. Each field is a flag, a variable and a TOML key."""

from typing import Annotated

from cyclopts import Parameter
from pydantic import BaseModel, Field, SecretStr

from ufaformer_worker.adapters.fetch import FetchSettings
from ufaformer_worker.mapping import MappingSettings


@Parameter(name="*", group="Model")
class PipelineSettings(BaseModel, frozen=True, extra="forbid"):
    model: str
    """A bundle folder, a folder that `promote` manages, or `starter`."""
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one."""
    precision: str = "auto"
    """The arithmetic to serve in. `auto` takes the fastest that is known to keep the scores."""
    threads: Annotated[int | None, Field(ge=1)] = None
    """CPU threads for the model. By default, one for each core."""
    batch_size: Annotated[int | None, Field(ge=1, le=4096)] = None
    """Images in a full batch. By default, the best for the device."""
    batch_wait_ms: Annotated[float, Field(ge=0, le=10_000)] = 10
    """The longest that a short batch waits for images that are still being decoded."""
    mapping: MappingSettings = MappingSettings()
    fetch: FetchSettings = FetchSettings()


@Parameter(name="*", group="Cache")
class CacheSettings(BaseModel, frozen=True, extra="forbid"):
    redis_url: SecretStr | None = None
    """`redis://HOST:PORT/DB`, or `rediss://` for TLS. Without it, nothing is cached."""
    redis_password: SecretStr | None = None
    """The password, if it is not in the URL."""
    cache_ttl: Annotated[int, Field(ge=1)] = 86_400
    """Seconds that a finding stays cached."""
    redis_timeout_ms: Annotated[float, Field(gt=0)] = 250
    """How long a lookup may take before it counts as a miss."""


@Parameter(name="*", group="Monitoring")
class MonitorSettings(BaseModel, frozen=True, extra="forbid"):
    monitor_host: str = "127.0.0.1"
    """The address that serves /metrics, /ready and /live."""
    monitor_port: Annotated[int | None, Field(ge=0, le=65_535)] = None
    """Its port. By default, the first free one from 9464 up; 0 takes any."""
    stall_seconds: Annotated[float, Field(gt=0)] = 120
    """How long one batch may run before /live fails."""
