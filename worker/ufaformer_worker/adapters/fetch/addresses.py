"""The address policy. It sits where sockets are opened, so that no redirect or second lookup gets around it."""

import asyncio
import socket
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpcore2

from ufaformer.errors import InputError

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")  # older Pythons call most of it global
_LOOKUPS_AT_ONCE = 32


def resolve(host: str) -> list[str]:
    """The host's addresses, in the order to try them."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def is_public(text: str) -> bool:
    """Whether an address is on the public internet. One that wraps an IPv4 address is judged by that."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        inner = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
        if inner is None:
            return address.is_global and address in _GLOBAL_UNICAST
        address = inner
    return address.is_global and not address.is_multicast and address not in _PROTOCOL_ASSIGNMENTS


class GuardedNetwork(httpcore2.AsyncNetworkBackend):
    """Resolves a name, checks its addresses, and connects to one of those very addresses."""

    def __init__(self, allowed_hosts: Sequence[str]) -> None:
        self._allowed = allowed_hosts
        self._network = httpcore2.AnyIOBackend()
        # With its own threads and one lookup a name, a slow name server holds up only its own hosts.
        self._threads = ThreadPoolExecutor(_LOOKUPS_AT_ONCE, "resolve")
        self._lookups: dict[str, asyncio.Future[list[str]]] = {}

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore2.SOCKET_OPTION] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        addresses = await self._look_up(host)
        if not self.allows(host) and not all(map(is_public, addresses)):
            raise InputError("image_refused", f"{host} is not a public address; --allow-host permits one by name")
        *others, last = addresses
        for address in others:
            try:
                return await self._network.connect_tcp(address, port, timeout and timeout / len(addresses))
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout):
                continue
        return await self._network.connect_tcp(last, port, timeout)

    def allows(self, host: str) -> bool:
        return any(fnmatchcase(host.removesuffix("."), pattern) for pattern in self._allowed)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _look_up(self, host: str) -> list[str]:
        if host not in self._lookups:
            self._lookups[host] = asyncio.wrap_future(self._threads.submit(resolve, host))
            self._lookups[host].add_done_callback(lambda _: self._lookups.pop(host))
        return await asyncio.shield(self._lookups[host])
