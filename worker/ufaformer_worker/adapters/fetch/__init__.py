"""The bytes behind any image reference: HTTP(S), S3, inline or a local file."""

from ufaformer_worker.adapters.fetch.fetcher import Fetcher
from ufaformer_worker.adapters.fetch.settings import FetchSettings

__all__ = ["FetchSettings", "Fetcher"]
