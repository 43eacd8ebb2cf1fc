"""The kubelet's side of a stand-in device plugin: one resource, with ids that never change."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import grpc

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc

Serve = Callable[[Sequence[str]], Awaitable[Mapping[str, str]]]
"""From the ids that the kubelet has chosen for a container to its variables. Raises LookupError."""

_RETRY_S = 0.2


class PlainPlugin:
    def __init__(self, resource: str, ids: Sequence[str], serve: Serve, folder: rpc.KubeletDir, socket: str) -> None:
        self._resource = resource
        self._ids = ids
        self._serve_container = serve
        self._folder = folder
        self._socket = folder.plugins / socket

    async def run(self) -> None:
        while True:
            if self._folder.registration_socket.exists():
                await self._serve(self._socket)
            await asyncio.sleep(_RETRY_S)

    async def _serve(self, socket: Path) -> None:
        """Until the kubelet removes the socket, as it does when it starts."""
        server = await rpc.start_server(
            socket,
            rpc.GET_OPTIONS.answered_by(self._options),
            rpc.LIST_AND_WATCH.streamed_by(self._list),
            rpc.ALLOCATE.answered_by(self._allocate),
        )
        try:
            request = pb.RegisterRequest(version=rpc.API_VERSION, endpoint=socket.name, resource_name=self._resource)
            await rpc.REGISTER.call(self._folder.registration_socket, request, timeout_s=10)
            while socket.exists():  # noqa: ASYNC110, ASYNC240 (no event tells of a file)
                await asyncio.sleep(_RETRY_S)
        except grpc.aio.AioRpcError:
            pass  # The kubelet is not up yet.
        finally:
            await server.stop(None)

    async def _options(self, request: pb.Empty, context: rpc.Context) -> pb.DevicePluginOptions:
        return pb.DevicePluginOptions()

    async def _list(self, request: pb.Empty, context: rpc.Context) -> AsyncIterator[pb.ListAndWatchResponse]:
        yield pb.ListAndWatchResponse(devices=[pb.Device(id=each, health=rpc.HEALTHY) for each in self._ids])
        await asyncio.Future()

    async def _allocate(self, request: pb.AllocateRequest, context: rpc.Context) -> pb.AllocateResponse:
        try:
            variables = [await self._serve_container(each.ids) for each in request.container_requests]
        except LookupError as error:
            await context.abort(grpc.StatusCode.UNKNOWN, str(error))
        return pb.AllocateResponse(container_responses=[pb.ContainerAllocateResponse(envs=each) for each in variables])
