"""One attempt at a download from S3, or from a store that speaks its protocol."""

from collections.abc import AsyncGenerator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from ufaformer.errors import InputError, UfaformerError
from ufaformer.limits import MIB
from ufaformer.references import check_image_bytes
from ufaformer_worker.adapters.fetch.errors import UnavailableError

if TYPE_CHECKING:
    from obstore.store import ClientConfig

_LONGEST_KEY = 1024


class Buckets:
    """The listed buckets only, since the worker's credentials may open others that a post's author cannot."""

    def __init__(self, names: Sequence[str], patience: float) -> None:
        wait = timedelta(seconds=patience)
        # The fetcher owns retries and the deadline. Only AWS_ENDPOINT_URL can name a plain HTTP endpoint.
        client: ClientConfig = {
            "connect_timeout": wait,
            "read_timeout": wait,
            "timeout": timedelta(days=1),
            "allow_http": True,
        }
        try:
            self._stores = {
                name: S3Store(name, client_options=client, retry_config={"max_retries": 0}) for name in names
            }
        except BaseError as error:
            raise UfaformerError(f"the AWS_* variables are not valid: {str(error).splitlines()[0]}") from None

    def parse(self, url: str) -> tuple[str, str]:
        """The bucket and the key."""
        bucket, _, key = url.strip()[len("s3://") :].partition("/")
        if bucket not in self._stores:
            raise InputError("image_refused", "the image's bucket is not listed; --allow-bucket permits one")
        if not 0 < len(key) <= _LONGEST_KEY:
            raise InputError("image_refused", "the image's URL has no valid key")
        return bucket, key

    async def download(self, bucket: str, key: str) -> AsyncGenerator[bytes, None]:
        """The object's bytes. Raises InputError or UnavailableError."""
        try:
            result = await self._stores[bucket].get_async(key)
            check_image_bytes(result.meta["size"])
            async for chunk in result.stream(min_chunk_size=MIB):
                yield bytes(chunk)
        # The library's own messages quote the request.
        except FileNotFoundError:
            raise InputError("image_not_found", f"{bucket}: no such object") from None
        except ValueError:
            raise InputError("image_refused", "the image's URL has no valid key") from None
        except (PermissionDeniedError, UnauthenticatedError):
            # Expired credentials are an outage of ours, not a fault of each post.
            raise UnavailableError("access was denied") from None
        except (BaseError, OSError):
            raise UnavailableError("the store could not be reached: check the AWS_* variables") from None
