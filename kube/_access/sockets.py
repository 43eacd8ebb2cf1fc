"""The TCP sockets under a pool of connections."""

import asyncio
import socket
from contextlib import suppress
from weakref import WeakSet

import aiohttp

# A peer that is gone is noticed within 30 s, whether we wait for it or write to it. Not every system has each option.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 30_000}
_CLOSING_LOOKS = 200
_CLOSING_LOOK_S = 0.001


class Sockets:
    def __init__(self) -> None:
        self._made: WeakSet[socket.socket] = WeakSet()

    def make(self, address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, _ = address
        made = socket.socket(family, kind, protocol)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                with suppress(OSError):  # Sandboxes such as gVisor refuse some.
                    made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._made.add(made)
        return made

    async def close(self) -> None:
        """Once aiohttp is done with them. It leaves some waiting for the peer to end TLS, past the end of the loop."""
        for made in self._still_open():
            with suppress(OSError):
                made.shutdown(socket.SHUT_RDWR)
        for _ in range(_CLOSING_LOOKS):  # Their transports see the end, and close them.
            if not self._still_open():
                return
            await asyncio.sleep(_CLOSING_LOOK_S)

    def _still_open(self) -> list[socket.socket]:
        return [made for made in self._made if made.fileno() != -1]
