"""A DRA plugin's two sockets. The kubelet finds one in its registry, and is told there of the other."""

import logging
import secrets
from collections.abc import Sequence
from pathlib import Path

import grpc

from deviceplugin import dra_pb2 as pb
from deviceplugin.dra import api
from deviceplugin.node import rpc
from protocol.dra.names import DRIVER
from protocol.errors import InputError

log = logging.getLogger(__name__)

_TAG_BYTES = 2


class DraEndpoint:
    """Each run has sockets of its own. The kubelet then uses the newest, while a DaemonSet surges."""

    def __init__(
        self, handlers: Sequence[grpc.GenericRpcHandler], services: Sequence[str], *, registry: Path, state_dir: Path
    ) -> None:
        """The kubelet must see `state_dir` at the same path. Raises InputError."""
        tag = secrets.token_hex(_TAG_BYTES)
        self._handlers = handlers
        self._services = services
        self._registration = registry.absolute() / f"slicewise-{tag}.sock"
        self._socket = state_dir.absolute() / f"dra-{tag}.sock"
        self._servers: list[grpc.aio.Server] = []
        self._problem = ""
        for socket, flag in ((self._registration, "--kubelet-dir"), (self._socket, "--state-dir")):
            if len(bytes(socket)) > rpc.LONGEST_SOCKET_PATH:
                raise InputError(f"{socket} is too long for a socket; give a shorter {flag}")

    async def maintain(self) -> None:
        """Call this every so often. A kubelet that restarts finds the socket again by itself."""
        if self._servers and self._registration.exists() and self._socket.exists():
            return
        await self.stop(finish_calls_s=0)
        try:
            for socket in (self._socket, self._registration):
                _clear_beside(socket)
            self._servers.append(await rpc.start_server(self._socket, *self._handlers))
            registering = api.GET_INFO.answered_by(self._info), api.NOTIFY.answered_by(self._note_status)
            self._servers.append(await rpc.start_server(self._registration, *registering))
            self._problem = ""
        except (OSError, RuntimeError) as error:
            if str(error) != self._problem:
                log.warning("cannot offer the kubelet our DRA plugin, and will keep trying: %s", error)
            self._problem = str(error)

    async def stop(self, *, finish_calls_s: float) -> None:
        while self._servers:
            await self._servers.pop().stop(finish_calls_s)
        for socket in (self._registration, self._socket):
            socket.unlink(missing_ok=True)

    async def _info(self, request: pb.Nothing, context: rpc.Context) -> pb.PluginInfo:
        return pb.PluginInfo(
            type=api.PLUGIN_TYPE, name=DRIVER, endpoint=str(self._socket), supported_versions=self._services
        )

    async def _note_status(self, status: pb.RegistrationStatus, context: rpc.Context) -> pb.Nothing:
        if status.plugin_registered:
            log.info("registered the DRA driver %s with the kubelet", DRIVER)
        else:
            log.warning("the kubelet refuses our DRA driver, which needs Kubernetes 1.34: %s", status.error)
        return pb.Nothing()


def _clear_beside(socket: Path) -> None:
    """Of the sockets that an earlier run left when it was killed. Raises OSError."""
    socket.parent.mkdir(parents=True, exist_ok=True)
    stem, _, _ = socket.name.rpartition("-")
    for other in socket.parent.glob(f"{stem}-{'?' * 2 * _TAG_BYTES}.sock"):
        if rpc.is_abandoned(other):
            other.unlink(missing_ok=True)
