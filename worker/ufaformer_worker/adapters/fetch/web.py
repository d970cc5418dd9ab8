"""One attempt at an HTTP(S) download.

It drives the connection pool directly. A client on top would add proxies from the environment, which get around the
address policy, a cookie jar shared between posts, and a log line with every signed URL.
"""

import base64
import socket
import ssl
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from email.utils import mktime_tz, parsedate_tz

import httpcore2
import httpx2

from ufaformer.errors import InputError
from ufaformer.references import check_image_bytes
from ufaformer_worker.adapters.fetch.addresses import GuardedNetwork
from ufaformer_worker.adapters.fetch.errors import DeniedError, UnavailableError
from ufaformer_worker.adapters.fetch.settings import FetchSettings

MAX_REDIRECTS = 5

_HEADERS = [(b"User-Agent", b"ufaformer"), (b"Accept", b"*/*"), (b"Accept-Encoding", b"identity")]
_REDIRECTS = (301, 302, 303, 307, 308)
_TRY_AGAIN = (202, 408, 425, 429)
_IDLE_SECONDS = 30
_LONGEST_HOST = 253


class Web:
    """Pooled connections to hosts that the address policy accepts."""

    def __init__(self, settings: FetchSettings, patience: float) -> None:
        self._network = GuardedNetwork(settings.allow_host)
        self._timeouts = dict.fromkeys(("connect", "read", "write"), patience)
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=ssl.create_default_context(),
            max_connections=settings.fetch_concurrency,
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=self._network,
        )

    async def aclose(self) -> None:
        await self._pool.aclose()
        self._network.close()

    def is_named(self, url: httpx2.URL) -> bool:
        return self._network.allows(url.raw_host.decode())

    def parse(self, text: str, relative_to: httpx2.URL | None = None) -> httpx2.URL:
        try:
            url = relative_to.join(text) if relative_to else httpx2.URL(text.strip())
            url.raw_host.decode().encode("idna")  # what the resolver will do
        except (httpx2.InvalidURL, ValueError):
            raise InputError("image_refused", "the image's URL is not valid") from None
        if url.scheme not in ("http", "https"):
            raise InputError("image_refused", "the image's URL redirects to one that is not http or https")
        if not 0 < len(url.raw_host) <= _LONGEST_HOST or not 0 <= (url.port or 0) < 1 << 16:
            raise InputError("image_refused", "the image's URL has no valid host and port")
        return url

    async def download(self, url: httpx2.URL) -> AsyncGenerator[bytes, None]:
        """The body, decompressed a bounded piece at a time. Raises InputError or UnavailableError."""
        try:
            for _ in range(MAX_REDIRECTS + 1):
                async with aclosing(await self._pool.handle_async_request(self._request(url))) as reply:
                    response = httpx2.Response(reply.status, headers=reply.headers, content=reply.aiter_stream())
                    if response.status_code in _REDIRECTS and "location" in response.headers:
                        url = self.parse(response.headers["location"], url)
                        continue
                    _check(response, url.raw_host.decode())
                    async for chunk in response.aiter_bytes():
                        yield chunk
                    return
            raise InputError("image_refused", f"the image's URL redirects more than {MAX_REDIRECTS} times")
        # The libraries' own messages can quote the URL or the response.
        except httpx2.DecodingError:
            raise InputError("invalid_image", "the response's compression is corrupt") from None
        except socket.gaierror:
            raise UnavailableError("the name did not resolve") from None
        except httpcore2.TimeoutException:
            raise UnavailableError("the host did not answer in time") from None
        except httpcore2.ConnectError as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            raise UnavailableError("the certificate is not trusted" if untrusted else "could not connect") from None
        except (httpcore2.NetworkError, httpcore2.ProtocolError, OSError):
            raise UnavailableError("the connection broke") from None

    def _request(self, url: httpx2.URL) -> httpcore2.Request:
        headers = [(b"Host", url.netloc), *_HEADERS]
        if url.userinfo:
            headers.append((b"Authorization", b"Basic " + base64.b64encode(f"{url.username}:{url.password}".encode())))
        target = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        return httpcore2.Request("GET", target, headers=headers, extensions={"timeout": self._timeouts})


def _check(response: httpx2.Response, host: str) -> None:
    status = response.status_code
    if status in _TRY_AGAIN or status >= 500:
        raise UnavailableError(f"HTTP {status}", _seconds_to_wait(response.headers.get("retry-after", "")))
    if status in (401, 403):
        raise DeniedError(f"{host}: HTTP {status}")
    if not response.is_success:
        raise InputError("image_not_found" if status in (404, 410) else "image_refused", f"{host}: HTTP {status}")
    if (length := response.headers.get("content-length", "")).isdecimal():
        check_image_bytes(int(length))


def _seconds_to_wait(retry_after: str) -> float:
    try:
        date = parsedate_tz(retry_after)
        return max(0, mktime_tz(date) - time.time() if date else float(retry_after))
    except (ValueError, OverflowError):
        return 0
