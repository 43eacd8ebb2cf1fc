"""Which proxy leads to a server, by Go's rules. Python's own know no CIDR ranges, and proxy loopback too."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from protocol.errors import InputError, quoted
from protocol.text import comma_list

_SCHEMES = ("http", "https", "socks5")


def proxy_for(server: str, proxy_url: str, environment: Mapping[str, str]) -> str | None:
    """Raises InputError."""
    url = urlsplit(server)
    source, proxy = "proxy-url", proxy_url
    if not proxy:
        source = f"{url.scheme.upper()}_PROXY"
        proxy = environment.get(source) or environment.get(source.lower(), "")
        if not proxy or is_loopback(server):
            return None
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        exceptions = environment.get("NO_PROXY") or environment.get("no_proxy", "")
        if any(_matches(exception, host, port) for exception in comma_list(exceptions.lower())):
            return None
        if "://" not in proxy:
            proxy = f"http://{proxy}"
    if (scheme := urlsplit(proxy).scheme) not in _SCHEMES:
        raise InputError(f"{source} has the scheme {quoted(scheme)}; begin it with http://, https:// or socks5://")
    return proxy


def is_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    return host == "localhost" or _is_within(host, "127.0.0.0/8") or _is_within(host, "::1")


def _matches(exception: str, host: str, port: int) -> bool:
    exception = exception.removesuffix(f":{port}") if exception.count(":") == 1 or "]:" in exception else exception
    if exception == "*" or _is_within(host, exception.strip("[]")):
        return True
    if _is_within(host, "0.0.0.0/0"):  # An address is in no domain.
        return False
    if exception.startswith((".", "*.")):
        return host.endswith(exception.removeprefix("*"))
    return host == exception or host.endswith(f".{exception}")


def _is_within(host: str, network: str) -> bool:
    try:
        return ip_address(host) in ip_network(network, strict=False)
    except ValueError:
        return False
