"""The kubelet's gRPC methods and sockets."""

import socket as sockets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from deviceplugin import kubelet_pb2 as pb

API_VERSION = "v1beta1"
HEALTHY = "Healthy"
UNHEALTHY = "Unhealthy"
LONGEST_SOCKET_PATH = 107

In = TypeVar("In", bound=Message)
Out = TypeVar("Out", bound=Message)
Context = grpc.aio.ServicerContext[Any, Any]


@dataclass(frozen=True)
class Method(Generic[In, Out]):
    service: str
    name: str
    request: type[In]
    response: type[Out]

    async def call(self, socket: Path, request: In, *, timeout_s: float | None) -> Out:
        """Raises grpc.aio.AioRpcError. A new channel each time, since the other end may have been replaced."""
        async with _channel(socket) as channel:
            stub = channel.unary_unary(self._path, self.request.SerializeToString, self.response.FromString)
            response: Out = await stub(request, timeout=timeout_s)
            return response

    async def stream(self, socket: Path, request: In) -> AsyncIterator[Out]:
        async with _channel(socket) as channel:
            stub = channel.unary_stream(self._path, self.request.SerializeToString, self.response.FromString)
            async for response in stub(request):
                yield response

    def answered_by(self, handler: Callable[[In, Context], Awaitable[Out]]) -> grpc.GenericRpcHandler:
        return self._handler(grpc.unary_unary_rpc_method_handler, handler)

    def streamed_by(self, handler: Callable[[In, Context], AsyncIterator[Out]]) -> grpc.GenericRpcHandler:
        return self._handler(grpc.unary_stream_rpc_method_handler, handler)

    @property
    def _path(self) -> str:
        return f"/{self.service}/{self.name}"

    def _handler(self, wrap: Callable[..., Any], handler: object) -> grpc.GenericRpcHandler:
        wrapped = wrap(handler, self.request.FromString, self.response.SerializeToString)
        return grpc.method_handlers_generic_handler(self.service, {self.name: wrapped})


_PLUGIN = "v1beta1.DevicePlugin"

REGISTER = Method("v1beta1.Registration", "Register", pb.RegisterRequest, pb.Empty)
GET_OPTIONS = Method(_PLUGIN, "GetDevicePluginOptions", pb.Empty, pb.DevicePluginOptions)
LIST_AND_WATCH = Method(_PLUGIN, "ListAndWatch", pb.Empty, pb.ListAndWatchResponse)
GET_PREFERRED = Method(_PLUGIN, "GetPreferredAllocation", pb.PreferredAllocationRequest, pb.PreferredAllocationResponse)
ALLOCATE = Method(_PLUGIN, "Allocate", pb.AllocateRequest, pb.AllocateResponse)
PRE_START = Method(_PLUGIN, "PreStartContainer", pb.DeviceIds, pb.Empty)
LIST_POD_RESOURCES = Method("v1.PodResourcesLister", "List", pb.Empty, pb.ListPodResourcesResponse)
GET_ALLOCATABLE = Method("v1.PodResourcesLister", "GetAllocatableResources", pb.Empty, pb.AllocatableResourcesResponse)


@dataclass(frozen=True)
class KubeletDir:
    root: Path
    other_socket: Path | None = None
    """Where plugins register, if not in the usual place."""
    pod_resources: Path | None = None
    """The kubelet's folder of that name. It follows the kubelet's --root-dir, which device-plugins does not."""

    @property
    def plugins(self) -> Path:
        return self.registration_socket.parent

    @property
    def registration_socket(self) -> Path:
        return (self.other_socket or self.root / "device-plugins/kubelet.sock").absolute()

    @property
    def plugin_registry(self) -> Path:
        """It follows the kubelet's --root-dir too."""
        return self.pod_resources_socket.parent.with_name("plugins_registry")

    @property
    def pod_resources_socket(self) -> Path:
        return (self.pod_resources or self.root / "pod-resources").absolute() / "kubelet.sock"


async def start_server(socket: Path, *handlers: grpc.GenericRpcHandler) -> grpc.aio.Server:
    """Raises RuntimeError if the socket cannot be bound."""
    server = grpc.aio.server(handlers=handlers)
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    return server


def is_abandoned(socket: Path) -> bool:
    """One that somebody listens on may be our successor's, while a DaemonSet surges."""
    with sockets.socket(sockets.AF_UNIX) as probe, suppress(OSError):
        probe.setblocking(False)
        try:
            probe.connect(str(socket))
        except ConnectionRefusedError:
            return True
    return False


def problem_of(error: Exception) -> str:
    """In one line. The text of gRPC's own errors runs over several, and differs each time."""
    return str(error.details() if isinstance(error, grpc.aio.AioRpcError) else error)


def _channel(socket: Path) -> grpc.aio.Channel:
    # Go's server rejects the default authority, a percent-encoded path. A shared pool would carry over the back-off
    # from when the socket was missing.
    options = (("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1))
    return grpc.aio.insecure_channel(f"unix:{socket}", options)
