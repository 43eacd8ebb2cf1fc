"""A stand-in for NVIDIA's plugin: `python -m lab._whole_cards NODE_NAME LAYOUT KUBELET_DIR`.

It gives out emulated cards whole, by the ids that our agent has for them, and never talks to the API server.
"""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from vendors.nvidia.hardware.emulated import EmulatedCards

_RESOURCE = "nvidia.com/gpu"
_RETRY_S = 0.2


class WholeCardPlugin:
    def __init__(self, node_name: str, layout: str, folder: rpc.KubeletDir) -> None:
        self._cards = EmulatedCards(layout, node_name=node_name).read()
        self._folder = folder

    @property
    def node_labels(self) -> dict[str, str]:
        """Those that GPU Feature Discovery would set."""
        card = self._cards[0]
        return {"nvidia.com/gpu.product": card.name.replace(" ", "-"), "nvidia.com/gpu.memory": str(card.memory_mib)}

    async def run(self) -> None:
        socket = self._folder.plugins / "whole-cards.sock"
        while True:
            if self._folder.registration_socket.exists():
                await self._serve(socket)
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
            request = pb.RegisterRequest(version=rpc.API_VERSION, endpoint=socket.name, resource_name=_RESOURCE)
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
        yield pb.ListAndWatchResponse(devices=[pb.Device(id=card.uuid, health=rpc.HEALTHY) for card in self._cards])
        await asyncio.Future()

    async def _allocate(self, request: pb.AllocateRequest, context: rpc.Context) -> pb.AllocateResponse:
        variables = ({"NVIDIA_VISIBLE_DEVICES": ",".join(each.ids)} for each in request.container_requests)
        return pb.AllocateResponse(container_responses=[pb.ContainerAllocateResponse(envs=each) for each in variables])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # A container's first process would ignore it.
    name, cards, kubelet_dir = sys.argv[1:]
    asyncio.run(WholeCardPlugin(name, cards, rpc.KubeletDir(Path(kubelet_dir))).run())
