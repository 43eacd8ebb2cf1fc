"""`kubectl proxy` on a private socket. Logins, impersonation and SOCKS then work as in kubectl, since it does them."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import aiohttp

from protocol.errors import InputError

HOST = "http://localhost"

_LONGEST_LOGIN_S = 600
# Its input ends when we do, however that is. Else a proxy with the user's rights could outlive us.
_WATCHDOG = 'read -r _; kill "$0"; rm -rf "$1"'


@asynccontextmanager
async def kubectl_proxy(kubectl: str, paths: Sequence[Path], context: str) -> AsyncIterator[Path]:
    """Gives the socket once the user has logged in. A plugin has our terminal. Raises InputError."""
    socket = Path(tempfile.mkdtemp(prefix="slicewise-")) / "api"
    flags = [f"--context={context}", f"--unix-socket={socket}", "--append-server-path", "--disable-filter"]
    environment = os.environ | {"KUBECONFIG": os.pathsep.join(map(str, paths))}
    try:
        proxy = await asyncio.create_subprocess_exec(kubectl, "proxy", *flags, env=environment, stdout=PIPE)
    except OSError as error:
        socket.parent.rmdir()
        raise InputError(f"cannot run {kubectl}: {error.strerror}; install it again") from None
    command = ["/bin/sh", "-c", _WATCHDOG, str(proxy.pid), str(socket.parent)]
    watchdog = await asyncio.create_subprocess_exec(
        *command, env={"PATH": os.defpath}, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
    )
    try:
        assert proxy.stdout
        if not await proxy.stdout.readline():
            raise InputError(f"kubectl cannot use context {context}; do as it says above")
        await _log_in(socket)
        yield socket
    finally:
        await watchdog.communicate(b"\n")
        await proxy.wait()


async def _log_in(socket: Path) -> None:
    """A first request, which may wait for a browser. A server that is down is left for the next to report."""
    timeout = aiohttp.ClientTimeout(total=_LONGEST_LOGIN_S)
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(socket)), timeout=timeout) as session:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with session.get(f"{HOST}/version") as response:
                said = " ".join((await response.text(errors="replace")).split())
            if response.status >= 500 and "getting credentials" in said:
                raise InputError(f"the kubeconfig's exec plugin failed: {said}")
