"""Every metric, listed once. Prometheus adds `_total` to a counter's name."""

from dataclasses import dataclass
from typing import Literal

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_TENTHS = tuple(step / 10 for step in range(1, 11))


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()

    @property
    def scraped_as(self) -> str:
        return self.name + ("_total" if self.kind == "counter" else "")


CONSUMED = Metric("ufaformer_consumed", "counter", "Records taken from the input topic")
REPORTED = Metric("ufaformer_reported", "counter", "Records whose report the broker has acknowledged")
FILTERED = Metric("ufaformer_filtered", "counter", "Records whose report was left off the output topic by its status")
ABANDONED = Metric("ufaformer_abandoned", "counter", "Records given up unfinished in a rebalance, to be consumed again")
IN_FLIGHT = Metric("ufaformer_in_flight", "gauge", "Records consumed and not yet reported, filtered or abandoned")
OUTCOMES = Metric("ufaformer_outcomes", "counter", "Reports made, filtered ones included", ("status", "reason"))
FLAGGED = Metric("ufaformer_flagged", "counter", "Reports whose score reached the threshold")
LAG = Metric("ufaformer_lag", "gauge", "Records of an assigned partition still to finish", ("topic", "partition"))
OLDEST = Metric("ufaformer_oldest_unfinished_seconds", "gauge", "Age of the oldest record in flight; 0 if none")
STAGE = Metric("ufaformer_stage_seconds", "histogram", "Time in each stage", ("stage",), _SECONDS)
BATCH_FILL = Metric("ufaformer_batch_fill", "histogram", "Each batch's size as a share of a full one", (), _TENTHS)
CACHE = Metric("ufaformer_cache_lookups", "counter", "Lookups of an image with its caption", ("result",))
CACHE_ERRORS = Metric("ufaformer_cache_errors", "counter", "Calls to Redis that failed", ("operation",))
SCORE = Metric("ufaformer_score", "histogram", "Scores of posts", (), _TENTHS)
DRIFT = Metric("ufaformer_score_drift", "gauge", "Distance of recent scores from the bundle's calibration data, 0 to 1")
BUNDLE = Metric("ufaformer_bundle_info", "gauge", "1 for the bundle in service", ("name", "fingerprint"))
SWAPS = Metric("ufaformer_bundle_swaps", "counter", "Changes of bundle, made and refused", ("result",))

METRICS = tuple(value for value in tuple(globals().values()) if isinstance(value, Metric))
