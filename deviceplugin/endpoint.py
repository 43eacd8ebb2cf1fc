"""A plugin's socket, and its registration with whichever kubelet is running."""

import logging

import grpc

from deviceplugin import kubelet_pb2 as pb
from deviceplugin import rpc
from deviceplugin.service import PluginService

log = logging.getLogger(__name__)

_FINISH_CALLS_S = 22.0  # Longer than an Allocate waits, and shorter than a pod's default grace period.


class Endpoint:
    def __init__(self, service: PluginService, kubelet: rpc.KubeletDir, *, socket_name: str) -> None:
        self._service = service
        self._kubelet = kubelet
        self._socket = kubelet.plugins / socket_name
        self._resource = service.resource
        self._server: grpc.aio.Server | None = None
        self._registered_with: tuple[int, int] | None = None
        self._problem = ""

    async def maintain(self) -> None:
        """Call this every so often. A kubelet that restarts deletes our socket and makes its own anew."""
        try:
            if self._server is None or not self._socket.exists():
                await self.stop()
                self._kubelet.plugins.stat()
                self._server = await rpc.start_server(self._socket, *self._service.handlers())
            status = self._kubelet.registration_socket.stat()
            if (kubelet := (status.st_ino, status.st_ctime_ns)) != self._registered_with:
                await self._register()
                self._registered_with, self._problem = kubelet, ""
                log.info("registered %s with the kubelet", self._resource)
        except (OSError, RuntimeError, grpc.aio.AioRpcError) as error:
            problem = str(error.details() if isinstance(error, grpc.aio.AioRpcError) else error)
            if problem != self._problem:
                log.warning("cannot register with the kubelet, and will keep trying; check --kubelet-dir: %s", problem)
            self._problem = problem

    async def stop(self) -> None:
        """Lets calls in progress finish."""
        self._registered_with = None
        if self._server is not None:
            server, self._server = self._server, None
            self._service.end_streams()
            await server.stop(_FINISH_CALLS_S)
            self._socket.unlink(missing_ok=True)

    async def _register(self) -> None:
        request = pb.RegisterRequest(
            version=rpc.API_VERSION,
            endpoint=self._socket.name,
            resource_name=self._resource,
            options=self._service.options,
        )
        await rpc.REGISTER.call(self._kubelet.registration_socket, request, timeout_s=15)
