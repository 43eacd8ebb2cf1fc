"""A plugin's socket, and its registration with whichever kubelet is running."""

import logging
import random
import string
import zlib
from pathlib import Path
from typing import NamedTuple

import grpc

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.kubelet.service import PluginService
from deviceplugin.node import rpc
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings

log = logging.getLogger(__name__)

_TAG_LENGTH = 5


class _KubeletId(NamedTuple):
    """Of its socket, which each run of the kubelet makes anew."""

    inode: int
    changed_at_ns: int


class _Registration(NamedTuple):
    kubelet: _KubeletId
    at_s: float
    streams_before: int


class Endpoint:
    """Each registration has a socket name of its own: from 1.37 on, the kubelet refuses a name that it has seen
    connected, and may then go on refusing it until it restarts.
    """

    def __init__(
        self, service: PluginService, kubelet: rpc.KubeletDir, *, socket_name: str, timings: Timings = DEFAULT_TIMINGS
    ) -> None:
        self._service = service
        self._kubelet = kubelet
        self._timings = timings
        self._plain_socket = kubelet.plugins / socket_name
        self._stem = _stem_for(self._plain_socket)
        self._socket = self._new_socket()
        self._resource = service.resource
        self._server: grpc.aio.Server | None = None
        self._is_name_used = False
        self._registration: _Registration | None = None
        self._last_tried: _KubeletId | None = None
        self._problem = ""

    async def maintain(self) -> None:
        """Call this every so often. A kubelet that restarts deletes our socket and makes its own anew."""
        try:
            if self._server is None or not self._socket.exists():
                await self._serve_anew()
            kubelet = self._running_kubelet()
            if self._is_registered(kubelet):
                return
            self._last_tried = kubelet
            if self._is_name_used:
                await self._serve_anew()
            await self._register(kubelet)
            self._problem = ""
            log.info("registered %s with the kubelet", self._resource)
        except (OSError, RuntimeError, grpc.aio.AioRpcError) as error:
            problem = rpc.problem_of(error)
            general = problem.replace(self._socket.name, "")
            if general != self._problem:
                log.warning("cannot register with the kubelet, and will keep trying; check --kubelet-dir: %s", problem)
            self._problem = general

    def has_new_kubelet(self) -> bool:
        """Whether one has made its socket since we last tried to register. It is cheap to ask."""
        try:
            return not self.is_connected and self._running_kubelet() != self._last_tried
        except OSError:
            return False

    @property
    def is_connected(self) -> bool:
        """The kubelet keeps a stream open for as long as it counts on us."""
        return self._service.open_streams > 0

    async def stop(self) -> None:
        """Lets calls in progress finish."""
        self._registration = None
        if self._server is not None:
            server, self._server = self._server, None
            self._service.end_streams()
            await server.stop(self._timings.finish_calls_s)
            self._socket.unlink(missing_ok=True)

    def _running_kubelet(self) -> _KubeletId:
        """Raises OSError."""
        status = self._kubelet.registration_socket.stat()
        return _KubeletId(status.st_ino, status.st_ctime_ns)

    def _is_registered(self, kubelet: _KubeletId) -> bool:
        """Connected, or about to be: the kubelet opens its stream just after its answer."""
        registration = self._registration
        if registration is None:
            return False
        if self.is_connected:
            return True
        awaits_stream = self._service.streams_so_far == registration.streams_before
        is_recent = self._timings.clock() - registration.at_s < self._timings.first_stream_s
        return awaits_stream and is_recent and kubelet == registration.kubelet

    async def _serve_anew(self) -> None:
        await self.stop()
        self._kubelet.plugins.stat()  # If the folder is missing, this says so better than gRPC.
        any_tag = "?" * _TAG_LENGTH
        tagged = self._kubelet.plugins.glob(f"{self._stem}-{any_tag}.sock")
        for path in (self._plain_socket, *tagged):
            if rpc.is_abandoned(path):
                path.unlink(missing_ok=True)
        self._socket = self._new_socket()
        self._is_name_used = False
        self._server = await rpc.start_server(self._socket, *self._service.handlers())

    def _new_socket(self) -> Path:
        tag = "".join(random.choices(string.ascii_lowercase + string.digits, k=_TAG_LENGTH))
        return self._kubelet.plugins / f"{self._stem}-{tag}.sock"

    async def _register(self, kubelet: _KubeletId) -> None:
        request = pb.RegisterRequest(
            version=rpc.API_VERSION,
            endpoint=self._socket.name,
            resource_name=self._resource,
            options=self._service.options,
        )
        streams_before = self._service.streams_so_far
        self._is_name_used = True  # Also if the call fails, since it may be only the answer that is lost.
        await rpc.REGISTER.call(self._kubelet.registration_socket, request, timeout_s=self._timings.register_timeout_s)
        self._registration = _Registration(kubelet, self._timings.clock(), streams_before)


def _stem_for(plain_socket: Path) -> str:
    """The plain name's; or a digest of it, where a tag would make the path too long."""
    if len(bytes(plain_socket)) + 1 + _TAG_LENGTH <= rpc.LONGEST_SOCKET_PATH:
        return plain_socket.stem
    return f"{zlib.crc32(plain_socket.name.encode()):08x}"[:3]
