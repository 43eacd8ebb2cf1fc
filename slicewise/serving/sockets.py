"""Listening sockets, opened at start-up so that a wrong address is told at once."""

import socket

from protocol.errors import InputError
from vendors.common.flags import Address


def listen(address: Address, *, flag: str) -> socket.socket:
    try:
        if not address.host and socket.has_dualstack_ipv6():
            return socket.create_server(address, family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}; give another {flag}") from None
